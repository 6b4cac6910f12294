//! What writing does to a folder.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::json;
use splinter_plots::{Error, Figure, Kind, Point, Report, Series};

use crate::figure;

fn report(ids: &[&str], rate: f64) -> Report {
    let figure = figure(Kind::Lines, [Series::new("auto", [Point::at(1.0, [rate, 0.1 + 0.2])])]);
    let figures = ids.iter().map(|&id| Figure { id: id.into(), ..figure.clone() });
    Report::new("Report", json!({"cpu": "<Z80>"}), figures)
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn names_are_made_safe_and_distinct() {
    let (folder, long) = (tempfile::tempdir().unwrap(), "x".repeat(999));
    let out = folder.path().join("new/out");
    let written = report(&["../../Up", "up", "/", "界", &long], 1.0).write(&out).unwrap();
    let ids: Vec<_> = written.figures.iter().map(|figure| figure.id.as_str()).collect();
    assert_eq!(ids, ["up", "up-2", "figure", "figure-2", &long[..80]]);
    assert_eq!((names(&out).len(), names(folder.path())), (16, vec!["new".into()]));
    let page = fs::read_to_string(written.report).unwrap();
    assert!(page.contains("<td>&lt;Z80&gt;</td>") && page.contains("href=\"#up-2\""));
}

#[test]
fn earlier_figures_are_replaced_and_other_files_are_kept() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("mine.svg"), "mine").unwrap();
    report(&["rate", "old"], 11.0).write(folder.path()).unwrap();
    let written = report(&["rate"], 22.0).write(folder.path()).unwrap();
    assert!(fs::read_to_string(&written.figures[0].csv).unwrap().contains(",22,"));
    assert_eq!(fs::read_to_string(folder.path().join("mine.svg")).unwrap(), "mine");
    assert_eq!(names(folder.path()).len(), 8);
}

#[test]
fn nothing_is_written_if_another_file_or_a_link_is_in_the_way() {
    for name in ["rate.svg", "rate.json", "rate.csv", "report.html"] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        let assert_refused = || {
            let error = report(&["first", "rate"], 1.0).write(folder.path()).unwrap_err();
            assert!(matches!(&error, Error::InTheWay(found) if *found == path), "{error}");
            assert_eq!(names(folder.path()), [name]);
        };
        fs::write(&path, "mine").unwrap();
        assert_refused();
        assert_eq!(fs::read_to_string(&path).unwrap(), "mine");
        fs::remove_file(&path).unwrap();
        symlink("elsewhere", &path).unwrap();
        assert_refused();
    }
}

#[test]
fn a_figure_is_drawn_again_exactly_from_its_json() {
    let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let first = report(&["rate"], 1e6 / 7.0).write(folders[0].path()).unwrap().figures.remove(0);
    let read = Report::from_files(std::slice::from_ref(&first.json)).unwrap();
    let again = read.write(folders[1].path()).unwrap().figures.remove(0);
    for (one, other) in [(first.svg, again.svg), (first.json, again.json), (first.csv, again.csv)] {
        assert_eq!(fs::read_to_string(one).unwrap(), fs::read_to_string(other).unwrap());
    }
}
