//! Which figures and panels are drawn.

use crate::{Error, Figure, Panel};

/// The figures with these ids, or all if there is none.
pub(crate) fn figures(mut figures: Vec<Figure>, ids: &[String]) -> Result<Vec<Figure>, Error> {
    if let Some(id) = ids.iter().find(|id| figures.iter().all(|figure| figure.id != **id)) {
        let known: Vec<_> = figures.iter().map(|figure| figure.id.as_str()).collect();
        let known = known.join(", ");
        return Err(Error::Options(format!("there is no figure `{id}`; the figures are {known}")));
    }
    figures.retain(|figure| ids.is_empty() || ids.contains(&figure.id));
    Ok(figures)
}

/// Fails if any of the choices matches no panel of any figure.
pub(crate) fn check_panels(figures: &[Figure], choices: &[String]) -> Result<(), Error> {
    let is_idle = |choice: &&String| figures.iter().all(|it| matching(it, choice).is_empty());
    let Some(choice) = choices.iter().find(is_idle) else { return Ok(()) };
    let list = |figure: &Figure| {
        let names =
            (1..).zip(&figure.panels).map(|(at, it)| format!("{at} `{}`", name(figure, it)));
        format!("{} has {}", figure.id, names.collect::<Vec<_>>().join(", "))
    };
    let known = figures.iter().map(list).collect::<Vec<_>>().join("; ");
    Err(Error::Options(format!("no panel matches `{choice}`: {known}")))
}

/// The figure with only the chosen panels, in the order of the choices, unless it has none of them.
pub(crate) fn panels(figure: &Figure, choices: &[String]) -> Option<Figure> {
    if choices.is_empty() {
        return Some(figure.clone());
    }
    let mut left: Vec<_> = figure.panels.iter().map(Some).collect();
    let chosen = choices.iter().flat_map(|choice| matching(figure, choice));
    let panels: Vec<_> = chosen.filter_map(|at| left[at].take().cloned()).collect();
    (!panels.is_empty()).then(|| Figure { panels, ..figure.clone() })
}

/// The indices of the panels that have this number, or these whole words in a row in their name.
fn matching(figure: &Figure, choice: &str) -> Vec<usize> {
    let wanted = words(choice);
    let matches = |at: &usize| match choice.trim().parse::<usize>() {
        Ok(number) => number == at + 1,
        Err(_) if wanted.is_empty() => false,
        Err(_) => {
            words(&name(figure, &figure.panels[*at])).windows(wanted.len()).any(|it| it == wanted)
        }
    };
    (0..figure.panels.len()).filter(matches).collect()
}

/// A panel's title, and its quantity too where the title alone does not tell it from the others.
fn name(figure: &Figure, panel: &Panel) -> String {
    match figure.panels.iter().any(|other| other.y.label != panel.y.label) {
        _ if panel.title.is_empty() => panel.y.label.clone(),
        true => format!("{}: {}", panel.title, panel.y.label),
        false => panel.title.clone(),
    }
}

/// `us` stands for `µs`, which few keyboards have.
fn words(text: &str) -> Vec<String> {
    let words = text.split(|it: char| it.is_whitespace() || ",:;()".contains(it));
    words.filter(|it| !it.is_empty()).map(|it| it.to_lowercase().replace('µ', "u")).collect()
}
