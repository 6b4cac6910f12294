//! Why calls ran where they did, while somebody wants to know.

const STEPS_MAX: usize = 64;

#[derive(Default)]
pub(crate) struct Explanations(Option<Vec<String>>);

impl Explanations {
    pub(crate) fn begin(&mut self) {
        self.0 = Some(Vec::new());
    }

    /// The steps since it began.
    pub(crate) fn end(&mut self) -> Vec<String> {
        self.0.take().unwrap_or_default()
    }

    #[inline]
    pub(super) fn are_wanted(&self) -> bool {
        self.0.is_some()
    }

    #[inline]
    pub(super) fn add(&mut self, step: &str) {
        if let Some(steps) = self.0.as_mut().filter(|steps| steps.len() < STEPS_MAX) {
            steps.push(step.into());
        }
    }
}
