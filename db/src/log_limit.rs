//! How often one tenant may put a line of one kind in the server's log.

const LINE_INTERVAL_NS: u64 = 1_000_000_000;

/// Lets one line through each second, and counts the others.
#[derive(Default)]
pub(crate) struct LogLimit {
    unlogged: u64,
    quiet_until_ns: u64,
}

impl LogLimit {
    /// If an event may be logged now, how many have gone unlogged since the last that was.
    pub(crate) fn admit(&mut self, now_ns: u64) -> Option<u64> {
        if now_ns < self.quiet_until_ns {
            self.unlogged += 1;
            return None;
        }
        self.quiet_until_ns = now_ns + LINE_INTERVAL_NS;
        Some(std::mem::take(&mut self.unlogged))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_each_second_tells_how_many_were_left_out() {
        let mut limit = LogLimit::default();
        let times_ms = [0, 1, 999, 1000, 1500, 9000, 10_000];
        let lines = times_ms.map(|ms| limit.admit(ms * 1_000_000));
        assert_eq!(lines, [Some(0), None, None, Some(2), None, Some(1), Some(0)]);
    }
}
