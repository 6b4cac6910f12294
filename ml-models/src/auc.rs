//! The area under the ROC curve.

/// The chance that a positive row scores above a negative one, with a tie counted as a half.
/// It is `None` unless both classes are there.
///
/// ```
/// let scored = [(0.1, false), (0.4, false), (0.4, true), (0.8, true)];
/// assert_eq!(splinter_ml::auc(scored), Some(0.875));
/// ```
pub fn auc(scored: impl IntoIterator<Item = (f64, bool)>) -> Option<f64> {
    let mut scored: Vec<_> = scored.into_iter().collect();
    scored.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let (mut positives, mut negatives, mut wins) = (0.0, 0.0, 0.0);
    for tied in scored.chunk_by(|a, b| a.0 == b.0) {
        let tied_positives = tied.iter().filter(|(_, positive)| *positive).count() as f64;
        let tied_negatives = tied.len() as f64 - tied_positives;
        wins += tied_positives * (negatives + tied_negatives / 2.0);
        positives += tied_positives;
        negatives += tied_negatives;
    }
    (positives > 0.0 && negatives > 0.0).then(|| wins / (positives * negatives))
}
