//! Scans and subscriptions. Each step gives what it has found and the operation for the next step.

use std::sync::Arc;

use splinter_artifact::Shape;
use splinter_artifact::values::Value;
use splinter_client::{RangeScan, Row, Scan, Subscription};

use crate::operation::Operation;
use crate::session::Session;
use crate::values::Shaped;

/// A step of a scan ends once it has this many rows or bytes.
const STEP_ROWS: usize = 1024;
const STEP_BYTES: usize = 1 << 20;

pub(crate) type Pair = (Vec<u8>, Vec<u8>);

pub(crate) fn pair(row: Row) -> Pair {
    (row.key().into(), row.value().into())
}

pub(crate) enum Cursor {
    Table(Scan),
    Range(RangeScan),
}

impl Cursor {
    pub(crate) async fn step(
        mut self,
        session: Session,
    ) -> splinter_client::Result<(Vec<Pair>, Option<Operation>)> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while rows.len() < STEP_ROWS && bytes < STEP_BYTES {
            let row = match &mut self {
                Self::Table(scan) => scan.next().await?,
                Self::Range(scan) => scan.next().await?.map(pair),
            };
            let Some(row) = row else { return Ok((rows, None)) };
            bytes += row.0.len() + row.1.len();
            rows.push(row);
        }
        Ok((rows, Some(self.later(session))))
    }

    fn later(self, session: Session) -> Operation {
        session.clone().run(|_| self.step(session))
    }
}

pub(crate) struct Results {
    pub(crate) subscription: Subscription<Value>,
    pub(crate) shape: Arc<Shape>,
}

impl Results {
    pub(crate) async fn step(
        mut self,
        session: Session,
    ) -> splinter_client::Result<(Shaped, Operation)> {
        let result = self.subscription.next().await.expect("it ends only after an error")?;
        Ok((Shaped(result, self.shape.clone()), self.later(session)))
    }

    fn later(self, session: Session) -> Operation {
        session.clone().run(|_| self.step(session))
    }
}
