//! The state of the mark, which says how far the log has been synced.

use std::io;
use std::sync::Arc;

use splinter_log::mark::{Mark, MarkFile};
use splinter_log::{Disk, Extent};

/// How far the mark has come with the one change to the catalog that may be on its way.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum CatalogChange {
    #[default]
    None,
    Waiting,
    Tried {
        is_marked: bool,
    },
}

/// The file that holds the mark, and what it says.
pub(super) struct Marking {
    pub(super) disk: Arc<dyn Disk>,
    /// None until it has been opened or made.
    file: Option<MarkFile>,
    pub(super) catalog: Extent,
    pub(super) written: Option<Mark>,
}

impl Marking {
    pub(super) fn new(disk: Arc<dyn Disk>, catalog: Extent) -> Self {
        Self { disk, file: None, catalog, written: None }
    }

    pub(super) fn write(&mut self, mark: Mark) -> io::Result<()> {
        if self.file.is_none() {
            self.file = Some(match MarkFile::open(&*self.disk) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    MarkFile::create(&*self.disk, mark)
                }
                opened => opened,
            }?);
        }
        self.file.as_mut().expect("it has just been opened").write(mark)
    }
}
