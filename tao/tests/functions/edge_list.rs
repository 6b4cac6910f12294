//! Edge lists as people publish them, and as they mistype them.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use splinter_tao::{EdgeList, ReadError, TimeColumn};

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
fn utf16_is_read_in_either_order_if_it_has_its_mark() {
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let utf16 = |text: &str| text.encode_utf16().flat_map(order).collect::<Vec<u8>>();
        let marked = utf16("\u{feff}Quelle\tZiel\r\n1\t2\r\n30\t4\r\n");
        assert_eq!(edges(&marked), PLAIN);
        assert_eq!(edges(gzip(marked)), PLAIN);
        assert!(read(utf16("1 2\r\n30 4")).unwrap_err().to_string().contains("text in UTF-8"));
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
fn what_is_not_text_is_refused_as_that() {
    let tar = [&[b'a'; 257][..], b"ustar\0"].concat();
    for bytes in [gzip(tar), b"PK\x03\x04\x14\0".into(), b"1 2\n# \0\0\0\n3 4\n".into()] {
        assert!(read(bytes).unwrap_err().to_string().contains("a binary file; unpack it"));
    }
}

fn read_timed(text: &str, column: &str) -> Result<EdgeList, ReadError> {
    EdgeList::read_with(text.as_bytes(), column.parse::<TimeColumn>().unwrap(), |_| {})
}

#[track_caller]
fn timed(text: &str, column: &str) -> Vec<(u64, u64, Option<u64>)> {
    let list = read_timed(text, column).unwrap();
    list.edges().iter().map(|edge| (edge.from, edge.to, edge.time)).collect()
}

fn notes(text: &str) -> String {
    read(text).unwrap().notes().join("\n")
}

#[test]
fn the_column_that_is_asked_for_is_the_time() {
    for (text, column) in [
        ("30 4 200\n1 2 100\n", "3"),
        ("30,4,-1,200.0\n1,2,,1e2\n", "4"),
        ("a,b,note,Book\n30,4,\"x, \"\"y\"\"\",200\n1,2,z,100\n", "book"),
        ("30\t4\tan old friend\t200\n1\t2\tkin\t100\n", "4"),
        ("30;4;200,25\n1;2;1,005E+02\n", "3"),
        ("# src dst weight time\n30 4 200 1\n1 2 100 2\n", "weight"),
    ] {
        assert_eq!(timed(text, column), [(1, 2, Some(100)), (30, 4, Some(200))], "{text:?}");
    }
    assert_eq!(timed("1 2 18446744073709551615", "3"), [(1, 2, Some(u64::MAX))]);
    assert_eq!(timed("a,b,date\n1,2,2024-01-05\n30,4,2023-01-05\n", "none"), PLAIN);
    for column in ["0", "2", "4", "b", "time"] {
        let error = read_timed("a,b,c\n1,2,3\n", column).unwrap_err().to_string();
        assert!(error.contains("the time cannot be") && error.contains("3 (\"c\")"), "{error}");
    }
}

#[test]
fn a_column_that_could_be_a_weight_is_no_time() {
    for text in [
        "1 2 1.0\n30 4 0.5\n",
        "1 2 5\n30 4 -1\n",
        "1 2 4.225\n30 4 1.5\n",
        "Source,Target,Type,weight,book\n1,2,Undirected,3,2\n30,4,Undirected,9,1\n",
        "1 2 1700000000.5\n30 4 12\n",
        "1 2 12\n30 4 1700000000\n",
        "from,to,amount\n1,2,1800000000\n30,4,1700000000\n",
    ] {
        assert_eq!(edges(text), PLAIN, "{text:?}");
        assert!(notes(text).contains("--time-column"), "{text:?}");
    }
}

#[test]
fn a_column_of_unix_times_is_the_time_in_any_unit_and_place() {
    for zeros in ["", "000", "000000", "000000000"] {
        let [old, new] = ["946684800", "1700000000"].map(|seconds| format!("{seconds}{zeros}"));
        let expected = [(1, 2, old.parse().ok()), (30, 4, new.parse().ok())];
        assert_eq!(edges(format!("30 4 {new}\n1 2 {old}\n")), expected);
        assert_eq!(edges(format!("30 4 {new} 1\n1 2 {old} 2\n")), expected);
        assert_eq!(edges(format!("a,b,c,d\n30,4,-1,{new}\n1,2,5,{old}\n")), expected);
    }
    assert_eq!(edges("1 2 1700000000123456789.5"), [(1, 2, Some(1_700_000_000_123_456_789))]);
    let konect = "% sym posweighted\n30 4\t1 200\n1 2\t.5  100\n";
    assert_eq!(edges(konect), [(1, 2, Some(100)), (30, 4, Some(200))]);
}

#[test]
fn a_note_always_says_how_each_column_was_taken() {
    let ids = "column 1 is the source, column 2 is the target";
    assert_eq!(notes("1 2\n"), format!("{ids}; no column is taken as a time"));
    assert_eq!(
        notes("1 2 7 1700000000\n"),
        format!("{ids}, column 3 is ignored, column 4 is the time; its values are all Unix times")
    );
    for text in
        ["source,target,bytes\n1,2,900000000\n", "source,target,created_at\n1,2,2020-01-01\n"]
    {
        assert!(notes(text).contains("no column is taken as a time"), "{text}");
    }
    assert!(notes("1 2 1700000000\n3 4 5\n").contains("since line 2 has no Unix time"));
    assert!(notes("to,ts,from\n1,2,3\n").ends_with(
        "column 1 (\"to\") is the target, column 2 (\"ts\") is the time, \
         column 3 (\"from\") is the source"
    ));
}

#[test]
fn a_size_line_without_a_banner_is_no_edge_or_gets_a_message() {
    let entries = |len, weight: &str| -> String {
        (0..len).map(|at| format!("{} {}{weight}\n", at % 24 + 1, at / 24 + 1)).collect()
    };
    let matrix = format!("24 24 81\n{}", entries(81, " 2"));
    assert_eq!(edges(&matrix), edges(entries(81, " 2")));
    assert!(notes(&matrix).contains("line 1 is taken as the size"));
    let pattern = read(format!("24 24 81\n{}", entries(81, ""))).unwrap_err().to_string();
    assert!(pattern.contains("as on line 1") && pattern.contains("begin it with #"), "{pattern}");
    for (first, len, weight) in [("24 24 81", 80, " 2"), ("24 9 81", 81, " 2"), ("24 81", 81, "")] {
        let text = format!("{first}\n{}", entries(len, weight));
        assert_eq!(edges(&text).len(), len + 1);
        assert!(notes(&text).contains("could be a size"), "{first}");
    }
    assert_eq!(edges(format!("23 23 81\n{}", entries(81, " 2"))).len(), 82);
    assert_eq!(edges(format!("from to weight\n{matrix}")).len(), 82);
}

#[test]
fn fractions_and_then_lines_order_equal_times() {
    let found = timed("1 2 7.5\n1 3 7.25\n1 9 7\n1 4 7.0\n1 5 6.999\n", "3");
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
        assert_eq!(bad_line(&format!("1;2;1700000000\n4;5;{time}\n")), 2, "{time}");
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
