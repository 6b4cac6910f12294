//! CSV as people save it gives the clean file's result, or a message that names the cause.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use splinter_ml::{Csv, Dataset, Decimal, Parsed, ReadError};

use crate::assert_has;

const CLEAN: &str = "a,b,y\n1.5,-2000,0\n0.25,1234567,1\n";

fn read(bytes: impl AsRef<[u8]>) -> Result<Parsed<Dataset>, ReadError> {
    Csv::new(["a", "b"]).read_dataset(bytes.as_ref(), "y", |_| {})
}

/// The values of the column `a`.
fn column(text: &str, decimal: Option<Decimal>) -> Result<Vec<f64>, ReadError> {
    let rows = Csv::new(["a"]).decimal(decimal).read_rows(text.as_bytes(), |_| {})?.data;
    Ok(rows.iter().map(|row| row[0]).collect())
}

fn labels(cells: [&str; 3], positive: Option<&str>) -> Result<Vec<bool>, ReadError> {
    let text = format!("a;y\n1;{}\n", cells.join("\n1;"));
    let parsed = Csv::new(["a"]).positive(positive).read_dataset(text.as_bytes(), "y", |_| {})?;
    Ok(parsed.data.labels().to_vec())
}

fn gzip(text: &str) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(text.as_bytes()).unwrap();
    packer.finish().unwrap()
}

#[test]
fn every_saved_form_gives_the_clean_files_rows() {
    let clean = read(CLEAN).unwrap();
    assert_eq!(clean.data.rows().iter().collect::<Vec<_>>(), [[1.5, -2000.0], [0.25, 1234567.0]]);
    assert_eq!((clean.data.labels(), clean.notes.len()), (&[false, true][..], 0));
    let texts = [
        "\u{feff}a,b,y\r\n1.5,-2000,0\r\n0.25,1234567,1",
        "a,b,y\r1.5,-2000,0\r0.25,1234567,1\r",
        "a;b;y\n1,5;-2.000;0,0\n0,25;1.234.567;1\n",
        "sep=;\na;b;y\n1,5;\u{2212}2\u{a0}000;0\n2,5E-1;1 234 567,0;1\n",
        "a\tb\ty\n1.5\t-2,000\t0\n.25\t1'234'567\t1\n",
        "a|b|y\n1.5|-2e3|0\n0.25|+1234567|1\n",
        "a,b,y\n\"1,5\",-2000,0\n\"0,25\",1234567,1\n",
        "\"A\", \"B\", \"Y\"\n\"1.5\", \"-2000\", \"0\"\n 0.25 , 1234567 , 1\n",
        "Disks; a report, by week,,,\nb,7\n\n,,\na,b,y\n1.5,-2000,0\n  \n,,\n0.25,1234567,1\n,,\n",
        ",y,n,b,n,a,\n0,0,\"two\nlines\",-2000,x,1.5,\n1,1,\"a, \"\"b\"\"\",1234567,,0.25\n",
        "a,b,y\n1.5,-2000,0,,\n\u{feff}a,b,y\n0.25,1234567,1,\n",
        "A,a,b,y\n9,1.5,-2000,0\n9,0.25,1234567,1\n",
    ];
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = b"a,b,y,Gr\xf6\xdfe\n1.5,-2000,0,K\xf6ln\n0.25,1234567,1,\n".to_vec();
    for bytes in texts.map(Vec::from).into_iter().chain([gzip(CLEAN), utf16, latin1]) {
        let shown = bytes.escape_ascii().to_string();
        assert_eq!(read(bytes).expect(&shown).data, clean.data, "{shown}");
    }
}

#[test]
fn a_bad_cell_is_named_by_its_line_whatever_comes_before() {
    let lines = ["Title", "", "n,a,b,y", "\"one", "two\",1,2,0", "", "x,1,\x1b[2Jtwo,1"];
    for ending in ["\n", "\r\n", "\r"] {
        let error = read(lines.join(ending)).unwrap_err().to_string();
        assert_eq!(error, r#"row 7, column 3 ("b"): "\u{1b}[2Jtwo" is not a number"#);
    }
    let far_down = format!("a,b,y\r\n{}x,1,1\r\n", "1,2,0\r\n\r\n".repeat(5000));
    assert_has(read(far_down).unwrap_err(), &["row 10002, column 1"]);
}

#[test]
fn what_is_no_plain_number_is_refused() {
    for cell in
        ["inf", "1e999", "12%", "$5", "(5)", "5-", "#DIV/0!", "1 2", "1,23,4", "1.2.24", "-"]
    {
        assert_has(column(&format!("a;b\n{cell};1\n"), None).unwrap_err(), &["row 2", cell]);
    }
}

#[test]
fn a_number_with_two_readings_follows_the_others_or_is_refused() {
    assert_eq!(column("a;b\n1.234;0\n0,5;0\n", None).unwrap(), [1234.0, 0.5]);
    assert_eq!(column("a;b\n1.234;0\n0.500;0\n", None).unwrap(), [1.234, 0.5]);
    assert_eq!(column("a\n1,234\n1234,500\n", None).unwrap(), [1.234, 1234.5]);
    assert_eq!(column("a,b\n1.234,0\n", None).unwrap(), [1.234]);
    for text in ["a;b\n1.234;0\n", "a\tb\n1,234\t0\n", "a,b\n\"1,234\",0\n", "a\n1.234\n0.5\n0,5\n"]
    {
        let words = ["row 2, column 1", "1.234 or 1234", "--decimal"];
        assert_has(column(text, None).unwrap_err(), &words);
    }
    assert_eq!(column("a;b\n1.234;0\n", Some(Decimal::Comma)).unwrap(), [1234.0]);
    assert_eq!(column("a;b\n1.234;0\n", Some(Decimal::Point)).unwrap(), [1.234]);
    assert_has(column("a\n1,5\n", Some(Decimal::Point)).unwrap_err(), &["decimal point"]);
}

#[test]
fn an_empty_feature_is_missing_and_a_row_without_a_label_is_left_out() {
    let Parsed { data, notes, .. } = read("a,b,y\n,NA,0\n1,2,\n\nn/a,TRUE,1\n").unwrap();
    let shown = format!("{:?}", data.rows().iter().collect::<Vec<_>>());
    assert_eq!(shown, "[[NaN, NaN], [NaN, 1.0]]");
    let words = ["3 empty cells", "1 row without a label", "from row 3", "skipped, from row 4"];
    assert_has(notes.join("\n"), &words);
    assert_has(read("a,b,y\n1,2,\n").unwrap_err(), &["row 2, column 3", "empty"]);
}

#[test]
fn a_question_mark_is_missing_like_an_empty_cell() {
    let text = "a,b,y\n?,1,0\n1,2,?\n3, ? ,1\n";
    let [marked, empty] = [text, &text.replace('?', "")].map(|it| read(it).unwrap());
    assert_eq!(format!("{marked:?}"), format!("{empty:?}"));
}

#[test]
fn a_file_without_a_header_is_said_to_have_none() {
    for text in ["5,6,\n7,8,\n1,2,3\n", "Disks\n5;x;0,5\n?;z;?\n", "5\n6\n"] {
        assert_has(read(text).unwrap_err(), &["has no header", "\"5\"", "add a first line"]);
    }
    let by_numbers = |text: &str| Csv::new(["1", "2"]).read_rows(text.as_bytes(), |_| {});
    assert_has(by_numbers("5,6\n1,2\n7,8\n").unwrap_err(), &["has no header", "row 1"]);
    assert_eq!(by_numbers("0,1,2\n5,6,7\n").unwrap().data.row(0), [6.0, 7.0]);
    assert_has(read("c,d\n1,2,3\n").unwrap_err(), &["the header, in row 1"]);
    assert_has(read("a,2023,2024\n1,2,3\n").unwrap_err(), &["the header, in row 1"]);
}

#[test]
fn columns_that_are_missing_or_doubled_are_named() {
    assert_has(read("Title\na;c;y\n").unwrap_err(), &["named \"b\"", "row 2", "\"a\", \"c\""]);
    assert_has(read("Title\nc;d\n").unwrap_err(), &["\"a\", \"b\", \"y\"", "\"c\", \"d\""]);
    assert_has(read(b"a,\xdf,y\n").unwrap_err(), &["UTF-8"]);
    assert_has(read("a,b,y,b\n").unwrap_err(), &["row 1: columns 2 and 4", "\"b\""]);
    let unnamed = Csv::new(["a", ""]).read_rows(&b"a,\n1,2\n"[..], |_| {});
    assert_has(unnamed.unwrap_err(), &["is empty"]);
    let label_as_feature = Csv::new(["a", "Y"]).read_dataset(CLEAN.as_bytes(), "y", |_| {});
    assert_has(label_as_feature.unwrap_err(), &["\"y\" is asked for twice"]);
}

#[test]
fn a_row_that_would_shift_or_swallow_others_is_refused() {
    assert_has(read("a,b,y\n1,5,2,0\n").unwrap_err(), &["row 2", "3 columns", "has 4"]);
    assert_has(read("a,b,y,n\n1,2,0,x\n1,1,x\n").unwrap_err(), &["row 3", "has 3"]);
    assert_has(read("a,b,y,n\n1,2,0,x\n1,2,1,\"x\n1,2,1,x\n").unwrap_err(), &["row 3", "quote"]);
}

#[test]
fn a_file_that_is_empty_packed_or_cut_short_is_refused() {
    assert!(matches!(read(""), Err(ReadError::NoRows)));
    assert!(matches!(read("a,b,y\n"), Err(ReadError::NoRows)));
    assert_has(read("PK\x03\x04\x14\0").unwrap_err(), &["not a text file", "unpack"]);
    assert_has(read("\x7fELF\x02\0\0").unwrap_err(), &["not a text file"]);
    let packed = gzip(&format!("{CLEAN}{}", "1,2,1\n".repeat(50_000)));
    assert!(matches!(read(&packed[..packed.len() - 9]), Err(ReadError::Io(_))));
}

#[test]
fn the_positive_class_is_the_larger_number_or_the_yes_or_is_asked_for() {
    for cells in
        [["1", "0", "1.0"], ["2", "-1", "2"], ["Yes", "no", "YES"], ["TRUE", "False", "true"]]
    {
        assert_eq!(labels(cells, None).unwrap(), [true, false, true]);
    }
    let words = ["ok", "failed", "ok"];
    assert_eq!(labels(words, Some("Failed")).unwrap(), [false, true, false]);
    assert_eq!(labels(["1", "0", "1"], Some("0")).unwrap(), [false, true, false]);
    for positive in [None, Some("broken")] {
        assert_has(labels(words, positive).unwrap_err(), &["\"failed\" (row 3)", "--positive"]);
    }
    assert_has(labels(["1", "1", "1"], None).unwrap_err(), &["row 2, column 2", "two classes"]);
    assert_has(labels(["1", "0", "2"], None).unwrap_err(), &["row 4, column 2", "third"]);
}

#[test]
fn a_mark_that_is_taken_to_set_thousands_apart_is_noted() {
    let notes = |text| read(text).unwrap().notes;
    let stray = notes("a,b,y\n1.250,1,0\n2.375,\"3,5\",1\n");
    assert_has(stray.concat(), &["row 2, column 1", "\"1.250\" is read as 1250", "decimal comma"]);
    assert_has(notes("a;b;y\n0.5;1;0\n1,250;1;1\n").concat(), &["row 3", "1250", "decimal point"]);
    assert!(notes("a;b;y\n0,5;1;0\n1,250;1;1\n").is_empty());
    assert!(notes("a,b,y\n0.5,1,0\n1.250,1,1\n").is_empty());
}
