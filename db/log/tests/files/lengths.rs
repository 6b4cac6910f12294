//! The file `synced` tells a log that has lost its end from one that a crash has torn.

use splinter_log::mark::{self, Mark, MarkFile};
use splinter_log::memory::MemoryDisk;
use splinter_log::{Error, Extent};

use crate::author::{Author, place_of_damage, read, read_changed};

const LAST_LOG: &str = "log-0000000003";

fn marked_author(seed: u64) -> (Author, Mark) {
    let author = Author::with_directory(seed);
    let mark = author.mark();
    (author, mark)
}

#[test]
fn the_last_log_is_refused_wherever_it_is_cut_or_zeroed() {
    for (author, _) in (0..5).map(marked_author) {
        let files = author.disk.files();
        let last_used = files[LAST_LOG].iter().rposition(|&byte| byte != 0).unwrap();
        for len in 0..=last_used {
            let cut = read_changed(&files, LAST_LOG, |bytes| bytes.truncate(len));
            let zeroed = read_changed(&files, LAST_LOG, |bytes| bytes[len..].fill(0));
            let (name, offset) = place_of_damage(cut);
            assert!(name == LAST_LOG && offset <= len as u64, "{name} at {offset}");
            assert_eq!(place_of_damage(zeroed).0, LAST_LOG);
        }
    }
}

#[test]
fn no_set_of_files_can_go_missing_unless_that_is_all_of_them() {
    let files = marked_author(0).0.disk.files();
    for gone in 1..(1 << files.len()) - 1 {
        let left = files.clone().into_iter().enumerate().filter(|(it, _)| gone >> it & 1 == 0);
        let result = read(&MemoryDisk::with_files(left.map(|(_, file)| file)));
        assert!(matches!(result, Err(Error::Missing { .. })), "{gone:b}: {result:?}");
    }
}

#[test]
fn a_mark_with_no_whole_slot_is_refused() {
    let files = marked_author(0).0.disk.files();
    let harms: [fn(&mut Vec<u8>); 3] = [Vec::clear, |it| it.fill(0), |it| it.truncate(600)];
    for harm in harms {
        assert_eq!(place_of_damage(read_changed(&files, mark::NAME, harm)).0, mark::NAME);
    }
}

#[test]
fn a_loss_of_power_while_the_mark_moves_leaves_the_old_one_or_the_new() {
    for (mut author, old) in (0..100).map(marked_author) {
        let mut file = MarkFile::open(&author.disk).unwrap();
        author.disk.halt_after(Some(1));
        let end = Extent { len: old.end.len + 1, ..old.end };
        file.write(Mark { end, ..old }).unwrap_err();
        author.disk.halt_after(None);
        author.disk.lose_power(&mut author.random);
        let cut = read_changed(&author.disk.files(), LAST_LOG, |bytes| _ = bytes.pop());
        let message = cut.unwrap_err().to_string();
        let demands = |len| message.contains(&format!("as far as byte {len},"));
        assert!(demands(old.end.len) || demands(end.len), "{message}");
    }
}
