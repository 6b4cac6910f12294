//! Edge lists as people publish them, and as they mistype them.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use splinter_tao::{EdgeList, ReadError};

fn read(bytes: impl AsRef<[u8]>) -> Result<EdgeList, ReadError> {
    EdgeList::read(bytes.as_ref(), |_| {})
}

#[track_caller]
fn edges(bytes: impl AsRef<[u8]>) -> Vec<(u64, u64, Option<u64>)> {
    let shown = bytes.as_ref().escape_ascii();
    let list = read(&bytes).unwrap_or_else(|error| panic!("{shown}: {error}"));
    list.edges().iter().map(|edge| (edge.from, edge.to, edge.time)).collect()
}

#[track_caller]
fn bad_line(text: &str) -> u64 {
    match read(text) {
        Err(ReadError::Line { line, .. }) => line,
        other => panic!("{text:?} gave {other:?}"),
    }
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

const PLAIN: [(u64, u64, Option<u64>); 2] = [(1, 2, None), (30, 4, None)];

#[test]
fn an_id_with_an_exponent_is_read_only_if_no_digit_was_lost() {
    assert_eq!(edges("0.000000000000000000e+00 1.007000000000000000e+03\n"), [(0, 1007, None)]);
    for id in ["1.23E+15", "1.25e+01", "9.007199254740992000e+15", "1.0e-01"] {
        assert_eq!(bad_line(&format!("1 2\n3 {id}\n")), 2, "{id}");
    }
}

#[test]
fn every_spelling_of_two_columns_gives_the_same_edges() {
    for text in [
        "1 2\n30 4\n",
        "1\t2\r\n30\t4",
        "1,2\r30,4\r",
        "1;2;\n30;4;\n;;\n",
        "1|2\n30|4\n",
        "  1   2 \n\n \t\n30\t\t4\t\n",
        "1, 2\n30 ,4,\n",
        "\"1\",\"2\"\n\"30\" \"4\"\n",
        "1.0,2.0\n030,4\n",
        "\u{feff}1 2\n\u{feff}30 4\n\x1a",
        "# Nodes: 4 Edges: 2\n# FromNodeId\tToNodeId\n1\t2\n# more\n30\t4 # a friend, once\n",
        "% asym unweighted\n% 2 4 4\n1 2\n30 4\n",
        "node_1,node_2\n1,2\nnode_1,node_2\n30,4\n",
        "u v\n1 2\n30 4\n",
        "Calls from staff to clients\nu v\n1 2\n30 4\n",
        "Friends of the club\n1 2\n30 4\n",
        "sep=;\nSurvey 2024;\n2024-01-05 export;\n\nFrom Node;To Node\n1;2\n30;4\n",
    ] {
        assert_eq!(edges(text), PLAIN, "{text:?}");
    }
    assert_eq!(edges(b"# Z\xfcrich\n1 2\n30 4\n"), PLAIN);
}

#[test]
fn utf16_is_read_in_either_order_with_or_without_its_mark() {
    for text in ["\u{feff}Quelle\tZiel\r\n1\t2\r\n30\t4\r\n", "1 2\r\n30 4"] {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<u8> = text.encode_utf16().flat_map(order).collect();
            assert_eq!(edges(&bytes), PLAIN);
            assert_eq!(edges(gzip(bytes)), PLAIN);
        }
    }
}

#[test]
fn gzip_is_known_by_its_content_and_read_to_its_last_member() {
    let mut file = tempfile::Builder::new().suffix(".txt").tempfile().unwrap();
    file.write_all(&[gzip("1 2\n3"), gzip("0 4\n")].concat()).unwrap();
    assert_eq!(EdgeList::open(file.path(), |_| {}).unwrap(), read("1 2\n30 4").unwrap());
}

#[test]
fn a_gzip_file_that_is_cut_short_is_refused() {
    let packed = gzip((0..5_000).map(|id| format!("{id} 1\n")).collect::<String>());
    for len in [2, 20, packed.len() / 2, packed.len() - 1] {
        let result = read(&packed[..len]);
        assert!(matches!(result, Err(ReadError::Open(_) | ReadError::Io { .. })), "{len}");
    }
}

#[test]
fn other_archives_are_named() {
    let tar = [&[b'a'; 257][..], b"ustar\0"].concat();
    assert!(read(gzip(tar)).unwrap_err().to_string().contains("a tar file"));
    assert!(read(b"PK\x03\x04").unwrap_err().to_string().contains("zip"));
}

#[test]
fn the_last_of_more_columns_is_the_time() {
    for text in [
        "30 4 200\n1 2 100\n",
        "30,4,-1,200.0\n1,2,,1e2\n",
        "a,b,note,when\n30,4,\"x, \"\"y\"\"\",200\n1,2,z,100\n",
        "30\t4\tan old friend\t200\n1\t2\tkin\t100\n",
        "% sym posweighted\n30 4\t1 200\n1 2\t.5  100\n",
        "30;4;200,25\n1;2;1,005E+02\n",
    ] {
        assert_eq!(edges(text), [(1, 2, Some(100)), (30, 4, Some(200))], "{text:?}");
    }
    assert_eq!(edges("1 2 18446744073709551615"), [(1, 2, Some(u64::MAX))]);
    assert_eq!(edges("1 2 1700000000123456789.5"), [(1, 2, Some(1_700_000_000_123_456_789))]);
}

#[test]
fn fractions_and_then_lines_order_equal_times() {
    let found = edges("1 2 7.5\n1 3 7.25\n1 9 7\n1 4 7.0\n1 5 6.999\n");
    let order: Vec<_> = found.iter().map(|&(_, to, time)| (to, time.unwrap())).collect();
    assert_eq!(order, [(5, 6), (9, 7), (4, 7), (3, 7), (2, 7)]);
}

#[test]
fn a_column_that_the_file_calls_something_else_is_no_time() {
    for text in [
        "Source,Target,Weight\n1,2,9\n30,4,0.5\n",
        "# FromNodeId\tToNodeId\tSign\n1\t2\t1\n30\t4\t-1\n",
        "% asym signed\n1 2 1\n30 4 -1\n",
        ",source,target\n0,1,2\n1,30,4\n",
        "target,source\n2,1\n4,30\n",
        "%%MatrixMarket matrix coordinate real general\n% c\n30 30 2\n1 2 9\n30 4 -1e-3\n",
    ] {
        assert_eq!(edges(text), PLAIN, "{text:?}");
        assert!(
            read(text).unwrap().notes().last().unwrap().contains("no column is taken as a time")
        );
    }
    assert_eq!(edges("time,src,dst\n9.5,1,2\n"), [(1, 2, Some(9))]);
    assert_eq!(edges("a,b,timestamp,weight\n1,2,9,4\n"), [(1, 2, Some(9))]);
}

#[test]
fn columns_that_cannot_be_told_apart_are_refused() {
    assert_eq!(bad_line(",a,b\n0,1,2\n"), 1);
    assert_eq!(bad_line("time,a,b\n9,1,2\n"), 1);
    assert_eq!(bad_line("\"from\" \"to\"\n\"1\" 5 6\n"), 1);
}

#[test]
fn a_matrix_is_held_to_its_size_line() {
    let banner = "%%MatrixMarket matrix coordinate pattern symmetric\n";
    let text = format!("{banner}30 30 2\n1 2\n30 4\n");
    assert_eq!(edges(&text), PLAIN);
    assert!(read(&text).unwrap().declared_undirected());
    assert!(!read("% asym unweighted\n1 2").unwrap().declared_undirected());
    assert_eq!(bad_line(&format!("{banner}30 30 3\n1 2\n30 4\n")), 2);
    assert_eq!(bad_line(&format!("{banner}1 2\n30 4\n")), 2);
    assert_eq!(bad_line("%%MatrixMarket matrix array real general\n2 2\n1\n"), 1);
}

#[test]
fn a_mistyped_first_edge_is_not_taken_for_a_header() {
    let typos =
        ["1 2x", "l 2", "1O 2O", "1", "1-2", "-1 2", "one 2", "x12", "1.5 2", "\"1 2", "1,,2"];
    for typo in typos {
        assert_eq!(bad_line(&format!("{typo}\n3 4\n")), 1, "{typo}");
        assert_eq!(bad_line(&format!("source target\n{typo}\n3 4\n")), 2, "{typo}");
        assert_eq!(bad_line(&format!("# c\na b\n{typo}\n3 4\n")), 3, "{typo}");
    }
    assert_eq!(bad_line("#DIV/0!,2\n3,4\n"), 1);
    assert_eq!(bad_line("l O 100\n3 4 200\n"), 1);
    assert_eq!(bad_line("source,target\nalice,bob\n3,4\n"), 2);
}

#[test]
fn a_bad_line_is_named_whatever_the_line_endings() {
    let bad = [
        "3",
        "3 4 5",
        "3 x",
        "3 -4",
        "3 18446744073709551616",
        "1.000 2",
        "1e3 2",
        "a b",
        "#N/A 2",
    ];
    for (line, end) in bad.into_iter().zip(["\n", "\r\n", "\r"].into_iter().cycle()) {
        assert_eq!(bad_line(&["# c", "1 2", "", line, "5 6"].join(end)), 4, "{line}");
    }
    for time in ["", "-5", "2024-01-05", "1,234", "1.2.3", "1e30", "NaN", ".", "1 000"] {
        assert_eq!(bad_line(&format!("1;2;3\n4;5;{time}\n")), 2, "{time}");
    }
}

#[test]
fn ids_that_are_names_are_refused_at_the_first() {
    assert_eq!(bad_line("alice bob\nbob carol\n"), 1);
    assert_eq!(bad_line(&format!("source,target\n{}1,2\n", "alice,bob\n".repeat(50))), 2);
}

#[test]
fn an_error_shows_the_text_safely_and_says_what_was_expected() {
    assert_eq!(
        read("1 2\n3 \x1b[2J\n").unwrap_err().to_string(),
        "line 2: cannot read \"3 \\u{1b}[2J\": \
         expected an id (a whole number from 0 to 2^64 - 1) in column 2, not \"\\u{1b}[2J\""
    );
    assert!(read(format!("1 2\n3 {}", "é".repeat(9_000))).unwrap_err().to_string().len() < 400);
}

#[test]
fn a_file_without_edges_is_refused() {
    for text in ["", "\u{feff}", "\n\n", "# nothing\n", "source,target\n"] {
        assert!(matches!(read(text), Err(ReadError::NoEdges)), "{text:?}");
    }
}

#[test]
fn an_endless_line_is_refused_without_reading_on() {
    let mut source = b"1 2\n".chain(io::repeat(b'7').take(1 << 30));
    let error = EdgeList::read(&mut source, |_| {}).unwrap_err();
    assert!(matches!(error, ReadError::Line { line: 2, .. }), "{error}");
    assert!(source.get_ref().1.limit() > (1 << 30) - 100_000);
}

#[test]
fn progress_rises_to_the_size_of_the_file() {
    let packed = gzip((0..50_000).map(|id| format!("{id} 1\n")).collect::<String>());
    let mut reports = Vec::new();
    EdgeList::read(&packed[..], |report| reports.push((report.bytes, report.edges))).unwrap();
    assert!(reports.len() > 2 && reports.is_sorted());
    assert_eq!(reports.last(), Some(&(packed.len() as u64, 50_000)));
}
