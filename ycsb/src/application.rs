//! The work of its own that an application does between polls, which leaves its client less CPU.

use std::time::{Duration, Instant};

/// Shorter stretches would be mostly readings of the clock.
const STRETCH_MIN: Duration = Duration::from_micros(20);

/// Takes a fixed share of a thread's time, so a long poll is followed by a long stretch of work.
pub(crate) struct Application {
    share: f64,
    /// When it first had the chance, so that setting the thread up is not made up for.
    origin: Option<Instant>,
    worked: Duration,
}

impl Application {
    /// `percent` is below 100.
    pub(crate) fn new(percent: f64) -> Self {
        assert!(percent < 100.0, "the client needs some time");
        Self { share: percent / 100.0, origin: None, worked: Duration::ZERO }
    }

    /// Works until it has had its share of the time since it was first asked to.
    pub(crate) fn work(&mut self) {
        let origin = *self.origin.get_or_insert_with(Instant::now);
        let start = origin.elapsed();
        let stretch = self.owed(start);
        if stretch >= STRETCH_MIN {
            let mut now = start;
            while now < start + stretch {
                now = origin.elapsed();
            }
            self.worked += now - start;
        }
    }

    /// The share that it has had.
    pub(crate) fn busy(&self) -> Option<f64> {
        self.origin.map(|origin| self.worked.div_duration_f64(origin.elapsed()))
    }

    fn owed(&self, now: Duration) -> Duration {
        let due = (now - self.worked).mul_f64(self.share / (1.0 - self.share));
        due.saturating_sub(self.worked)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stretch_brings_the_application_up_to_its_share() {
        let (mut application, ms) = (Application::new(75.0), Duration::from_millis);
        assert_eq!(application.owed(ms(1000)), ms(3000));
        application.worked = ms(3500);
        assert_eq!(application.owed(ms(4500)), ms(0));
        assert_eq!(application.owed(ms(5500)), ms(2500));
    }
}
