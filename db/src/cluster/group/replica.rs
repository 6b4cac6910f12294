//! The file `replica`, which has what a server does not share with the rest of its group.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use splinter_log::Disk;

use crate::StartError;
use crate::assembly::bad_data;
use crate::cluster::ClusterLinks;
use crate::durable::Recovered;
use crate::membership::Reign;

const NAME: &str = "replica";
const UNFINISHED: &str = "replica.tmp";

#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    node: String,
    /// The one that etcd last listed, and those made since. The last is the present one.
    incarnations: Vec<u64>,
    /// A crash may have taken acknowledged writes from its log, and it has not caught up since.
    is_doubtful: bool,
    /// How far its group's time was last seen to be ahead of its own clock.
    lead_us: i64,
}

pub(crate) struct Replica {
    disk: Option<Arc<dyn Disk>>,
    stored: Stored,
    /// The present incarnation was made in this run.
    is_renewed: bool,
}

fn read(disk: &dyn Disk) -> io::Result<Option<Stored>> {
    let file = match disk.open(NAME) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    let mut bytes = vec![0; file.size()?.min(1 << 20) as usize];
    file.read(0, &mut bytes)?;
    Ok(serde_json::from_slice(&bytes)?)
}

impl Replica {
    /// A server that has never had a group but its own has no file.
    pub(crate) fn open(
        disk: Option<Arc<dyn Disk>>,
        given: &ClusterLinks,
        recovered: &Recovered,
    ) -> Result<Self, StartError> {
        let path = disk.as_ref().map(|disk| disk.path(NAME)).unwrap_or_default();
        let failed = || |cause| bad_data(splinter_log::Error::at(&path)(cause));
        let found = disk.as_deref().map(read).transpose().map_err(failed())?.flatten();
        let mut stored = Stored {
            node: given.name.clone(),
            incarnations: Vec::new(),
            is_doubtful: false,
            lead_us: 0,
        };
        if let Some(own) = &recovered.membership {
            let node = found.as_ref().map_or(&own.name, |found| &found.node);
            if (node, &*own.name) != (&given.name, given.group_name()) {
                return Err(Self::misplaced(disk.as_deref(), &own.name));
            }
            if recovered.reign != Reign::COPYING {
                stored = found.unwrap_or(Stored { incarnations: vec![0], ..stored });
            }
        }
        let mut replica = Self { disk, stored, is_renewed: false };
        if recovered.reign.is_shared && recovered.is_loose {
            replica.set_doubtful(true).map_err(failed())?;
        }
        Ok(replica)
    }

    /// The error for a group's data directory that was started as another server, or as none.
    pub(crate) fn misplaced(disk: Option<&dyn Disk>, group: &str) -> StartError {
        let found = disk.and_then(|disk| read(disk).ok().flatten());
        let node = found.as_ref().map_or(group, |found| &found.node);
        let option = if node == group { String::new() } else { format!(" --group {group}") };
        StartError::Data(format!(
            "the data directory is that of a cluster's server {node:?}; start it with --etcd URL \
             --node {node}{option}"
        ))
    }

    fn store(&mut self, stored: Stored) -> io::Result<()> {
        if let Some(disk) = &self.disk {
            let file = disk.create(UNFINISHED)?;
            file.write(0, &serde_json::to_vec(&stored)?)?;
            file.sync()?;
            disk.rename(UNFINISHED, NAME)?;
            disk.sync()?;
        }
        self.stored = stored;
        Ok(())
    }

    /// Whether a seat with this incarnation is that of this very data.
    pub(in crate::cluster) fn has_been(&self, incarnation: u64) -> bool {
        self.stored.incarnations.contains(&incarnation)
    }

    pub(in crate::cluster) fn incarnation(&self) -> u64 {
        self.stored.incarnations.last().copied().unwrap_or(0)
    }

    pub(in crate::cluster) fn is_renewed(&self) -> bool {
        self.is_renewed
    }

    /// Makes this run's incarnation, and forgets those before the `listed` one. A swap for any later
    /// one may still be on its way.
    pub(in crate::cluster) fn renew(&mut self, listed: Option<u64>, new: u64) -> io::Result<()> {
        let earlier = self.stored.incarnations.iter().copied().skip_while(|&it| Some(it) != listed);
        let mut incarnations = Vec::from_iter(earlier);
        let present = if self.is_renewed { self.incarnation() } else { new };
        incarnations.extend(Some(present).filter(|it| incarnations.last() != Some(it)));
        if incarnations != self.stored.incarnations {
            self.store(Stored { incarnations, ..self.stored.clone() })?;
        }
        self.is_renewed = true;
        Ok(())
    }

    /// Takes the incarnation of a group's first server, which needs no file.
    pub(in crate::cluster) fn begin_alone(&mut self) {
        if self.stored.incarnations.is_empty() {
            self.stored.incarnations.push(0);
        }
    }

    pub(super) fn lead_us(&self) -> i64 {
        self.stored.lead_us
    }

    pub(super) fn set_lead_us(&mut self, lead_us: i64) -> io::Result<()> {
        self.store(Stored { lead_us, ..self.stored.clone() })
    }

    pub(super) fn is_doubtful(&self) -> bool {
        self.stored.is_doubtful
    }

    pub(super) fn set_doubtful(&mut self, is_doubtful: bool) -> io::Result<()> {
        if is_doubtful == self.stored.is_doubtful {
            return Ok(());
        }
        self.store(Stored { is_doubtful, ..self.stored.clone() })
    }
}
