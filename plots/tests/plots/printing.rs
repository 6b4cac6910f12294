//! Figures for a paper: their size, their panels, and their PDF and PNG.

use std::fs;
use std::io::Read;

use flate2::read::ZlibDecoder;
use serde_json::json;
use splinter_plots::{
    Error, Figure, Format, Kind, Options, Paper, Point, Report, Series, Width, Written,
};
use tempfile::TempDir;

use crate::traces::trace;
use crate::{figure, read};

fn on_paper(width: &str, font_pt: f64, formats: &[Format]) -> Options {
    let paper = Paper::new(width.parse().unwrap(), font_pt).unwrap();
    Options { paper: Some(paper), formats: formats.into(), ..Options::default() }
}

fn write(figures: &[Figure], options: &Options) -> Result<(TempDir, Written), Error> {
    let folder = tempfile::tempdir().unwrap();
    let report = Report::new("Report", json!({}), figures.to_vec());
    report.write_with(folder.path(), options).map(|written| (folder, written))
}

fn titled(id: &str, titles: &[&str]) -> Figure {
    let lines = figure(Kind::Lines, [Series::new("auto", [Point::at(1.0, [5.0])])]);
    Figure::new(id, "Heading", titles.iter().map(|title| lines.panels[0].clone().titled(*title)))
}

/// The width of a PDF's page and the size of each character on it, in points.
fn measure(pdf: &[u8]) -> (f64, Vec<f64>) {
    let text = String::from_utf8_lossy(pdf);
    let media_box = text.split_once("/MediaBox").unwrap().1;
    let width = media_box.split_whitespace().nth(2).unwrap().parse().unwrap();
    let (mut sizes, mut scales) = (Vec::new(), vec![1.0]);
    for at in (0..pdf.len()).filter(|at| pdf[*at..].starts_with(b"\nstream\n")) {
        let mut content = String::new();
        if ZlibDecoder::new(&pdf[at + 8..]).read_to_string(&mut content).is_err() {
            continue;
        }
        let words: Vec<_> = content.split(|it: char| it.is_whitespace() || it == '/').collect();
        for (at, word) in words.iter().enumerate() {
            let operand = |back: usize| words[at - back].parse::<f64>().unwrap();
            let top = scales.len() - 1;
            match *word {
                "q" => scales.push(scales[top]),
                "Q" => scales.truncate(top),
                "cm" => scales[top] *= operand(6).hypot(operand(5)),
                "Tf" => sizes.push(scales[top] * operand(1)),
                _ => {}
            }
        }
    }
    (width, sizes)
}

#[test]
fn a_pdf_has_its_width_and_embedded_text_no_smaller_than_was_asked() {
    let traced =
        read(&[trace([json!({}), json!({"case": "rounds 9"})])]).unwrap().figures.remove(0);
    let bars = figure(Kind::Bars, [Series::new("auto", [Point::bar("auto", [5.0])])]);
    let map = figure(Kind::Map, [Series::new("auto", [Point::cell(1.0, 2.0, [50.0])])]);
    for (figure, width, inches, font_pt) in [
        (&traced, "column", 3.33, Paper::FONT_PT),
        (&bars, "column", 3.33, Paper::FONT_PT),
        (&map, "2.5in", 2.5, 7.0),
        (&bars, "page", 7.0, 10.0),
    ] {
        let options = on_paper(width, font_pt, &[Format::Pdf]);
        let (_folder, written) = write(std::slice::from_ref(figure), &options).unwrap();
        let pdf = fs::read(written.figures[0].pdf.as_ref().unwrap()).unwrap();
        let (width_pt, sizes) = measure(&pdf);
        assert!((width_pt - 72.0 * inches).abs() < 0.01, "{width_pt}");
        let least = sizes.iter().copied().fold(f64::INFINITY, f64::min);
        assert!(least >= 7.0 && (font_pt - 0.001..1.1 * font_pt).contains(&least), "{least}");
        assert!(sizes.len() > 10 && String::from_utf8_lossy(&pdf).contains("/FontFile2"));
    }
}

#[test]
fn a_png_has_300_pixels_an_inch() {
    let options = on_paper("2.5", 8.0, &[Format::Png]);
    let (_folder, written) = write(&[titled("rate", &[""])], &options).unwrap();
    let file = fs::read(written.figures[0].png.as_ref().unwrap()).unwrap();
    let mut reader = png::Decoder::new(std::io::Cursor::new(file)).read_info().unwrap();
    assert_eq!((reader.info().width, reader.info().pixel_dims.unwrap().xppu), (750, 11_811));
    let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
    reader.next_frame(&mut pixels).unwrap();
    assert!(pixels.chunks(4).any(|pixel| pixel == [0x00, 0x9e, 0x73, 0xff]), "no marker of auto");
}

#[test]
fn a_pdf_or_png_is_replaced_only_if_it_was_drawn_here() {
    let options = on_paper("2", 7.0, &[Format::Pdf, Format::Png]);
    let report = Report::new("Report", json!({}), [titled("rate", &[""])]);
    let (folder, mut written) = write(&report.figures, &options).unwrap();
    report.write_with(folder.path(), &options).unwrap();
    let files = written.figures.remove(0);
    for path in [files.pdf.unwrap(), files.png.unwrap()] {
        // Another's file, with ours inside it.
        let other = [&[b' '; 300][..], &fs::read(&path).unwrap(), &[b' '; 300]].concat();
        fs::write(&path, &other).unwrap();
        let error = report.write_with(folder.path(), &options).unwrap_err();
        assert!(matches!(&error, Error::InTheWay(found) if *found == path), "{error}");
        assert_eq!(fs::read(&path).unwrap(), other);
        fs::remove_file(path).unwrap();
    }
}

#[test]
fn on_paper_the_notes_move_to_the_page_and_the_mark_of_simulation_stays() {
    let mut figure = titled("rate", &["a"]).noted("Settings: <many>.");
    figure.panels[0].series[0].points[0].simulated = true;
    let (_folder, written) = write(&[figure], &on_paper("column", 8.0, &[])).unwrap();
    let svg = fs::read_to_string(&written.figures[0].svg).unwrap();
    assert!(svg.contains(r#"width="3.33in""#) && svg.contains("Simulated in virtual time"));
    assert!(!svg.contains("Settings"));
    assert!(fs::read_to_string(written.report).unwrap().contains("Settings: &lt;many&gt;."));
}

/// The text and the `y` of each panel's heading.
fn headings(written: &Written) -> Vec<(String, String)> {
    let svg = fs::read_to_string(&written.figures[0].svg).unwrap();
    let document = roxmltree::Document::parse(&svg).unwrap();
    let bold = document.descendants().filter(|node| node.has_attribute("font-weight"));
    bold.map(|it| (it.text().unwrap().trim().into(), it.attribute("y").unwrap().into())).collect()
}

#[test]
fn panels_stand_side_by_side_only_where_they_have_room() {
    for (width, rows) in [("column", 3), ("5", 2), ("page", 1)] {
        let options = on_paper(width, 8.0, &[]);
        let (_folder, written) = write(&[titled("rate", &["a", "b", "c"])], &options).unwrap();
        assert_eq!(headings(&written).chunk_by(|one, other| one.1 == other.1).count(), rows);
    }
}

#[test]
fn panels_are_chosen_by_number_or_whole_words_and_the_data_keeps_them_all() {
    let titles = ["asfp, rounds 10", "asfp, rounds 100", "auto, rounds 10"];
    let figures = [titled("rate", &titles), titled("other", &["none"])];
    let choose = |panels: &[&str], only: &[&str]| {
        let [panels, only] =
            [panels, only].map(|all| all.iter().map(|it| it.to_string()).collect());
        write(&figures, &Options { panels, only, ..on_paper("column", 8.0, &[]) })
    };
    for (panels, chosen) in
        [(&["Rounds 10"][..], [0, 2]), (&["3", "asfp rounds 100", "auto"], [2, 1])]
    {
        let (_folder, written) = choose(panels, &[]).unwrap();
        let shown: Vec<_> = headings(&written).into_iter().map(|(text, _)| text).collect();
        assert_eq!((shown, written.figures.len()), (chosen.map(|at| titles[at].into()).into(), 1));
        let saved = Report::from_files(&[written.figures[0].json.clone()]).unwrap();
        assert_eq!(saved.figures[0], figures[0]);
    }
    assert_eq!(choose(&[], &["other"]).unwrap().1.figures[0].id, "other");
    let error = |panels, only| choose(panels, only).unwrap_err().to_string();
    assert_eq!(error(&["2"], &["other"]), "no panel matches `2`: other has 1 `none`");
    assert_eq!(error(&[], &["map"]), "there is no figure `map`; the figures are rate, other");
}

#[test]
fn a_size_that_cannot_be_drawn_is_refused() {
    for width in ["0", "-3", "nan", "inf", "8cm", "", "49"] {
        assert!(width.parse::<Width>().is_err(), "{width}");
    }
    for font_pt in [0.0, f64::NAN, 49.0] {
        assert!(Paper::new(Width::PAGE, font_pt).is_err());
    }
    let error = Paper::new(Width::COLUMN, 14.0).unwrap_err().to_string();
    assert!(error.contains("needs a width of 3.89 in"), "{error}");
}
