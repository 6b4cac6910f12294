//! Divides the cores that this process may use between a server and its clients.

use std::{fs, io};

use serde::{Deserialize, Serialize};

/// The cores of each side.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cores {
    /// `None` for a server that was started by someone else.
    pub server: Option<Vec<usize>>,
    /// Those of the load generator.
    pub client: Vec<usize>,
}

/// How many threads each side runs, and where.
#[derive(Debug, PartialEq, Eq)]
pub struct Division {
    /// The server's workers.
    pub workers: usize,
    /// The load generator's threads.
    pub clients: usize,
    /// Where the former run.
    pub server_cores: Vec<usize>,
    /// Where the latter run.
    pub client_cores: Vec<usize>,
}

impl Division {
    /// Gives the server cores from the front of `cores` and the clients from the back. The two
    /// sides share a core only if there is no other.
    pub fn new(cores: &[usize], workers: Option<usize>, clients: Option<usize>) -> Self {
        let rest = |taken: usize| half(cores).min(cores.len().saturating_sub(taken)).max(1);
        let workers = workers.unwrap_or_else(|| rest(clients.unwrap_or(0)));
        let clients = clients.unwrap_or_else(|| rest(workers));
        let server_len = workers.min(rest_of(cores, 1));
        let client_len = clients.min(rest_of(cores, server_len));
        Self {
            workers,
            clients,
            server_cores: cores[..server_len].to_vec(),
            client_cores: cores[cores.len() - client_len..].to_vec(),
        }
    }

    /// What the user should know if some thread has no core of its own.
    pub fn caveat(&self) -> Option<&'static str> {
        if self.server_cores == self.client_cores {
            Some("the server and the client share the only core, so pushing back cannot help")
        } else if self.workers > self.server_cores.len() || self.clients > self.client_cores.len() {
            Some("there are more threads than cores, so some share one")
        } else {
            None
        }
    }
}

/// Half of the cores, and at least one.
pub fn half(cores: &[usize]) -> usize {
    (cores.len() / 2).max(1)
}

fn rest_of(cores: &[usize], taken: usize) -> usize {
    (cores.len() - taken).max(1)
}

/// The cores that this thread may use, in the order for [`Division::new`].
pub fn allowed() -> io::Result<Vec<usize>> {
    let mut set = CoreSet::new(&[]).0;
    // SAFETY: `set` is writable, and has the size that is passed.
    if unsafe { libc::sched_getaffinity(0, size_of_val(&set), &mut set) } != 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: every index is within the set.
    let is_allowed = |&core: &usize| unsafe { libc::CPU_ISSET(core, &set) };
    Ok(arrange((0..libc::CPU_SETSIZE as usize).filter(is_allowed).collect(), first_sibling))
}

/// Keeps the hardware threads of one physical core in the same half. From either end, different
/// physical cores come first if the kernel numbers them first.
fn arrange(mut cores: Vec<usize>, first_sibling: impl Fn(usize) -> usize) -> Vec<usize> {
    cores.sort_by_cached_key(|&core| first_sibling(core));
    let middle = cores.len() / 2;
    cores[..middle].sort_unstable();
    cores[middle..].sort_unstable_by(|one, other| other.cmp(one));
    cores
}

fn first_sibling(core: usize) -> usize {
    let path = format!("/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list");
    let list = fs::read_to_string(path).unwrap_or_default();
    list.trim().split([',', '-']).next().and_then(|first| first.parse().ok()).unwrap_or(core)
}

/// Cores, as the kernel takes them.
pub struct CoreSet(libc::cpu_set_t);

impl CoreSet {
    /// The set of some cores from [`allowed`].
    pub fn new(cores: &[usize]) -> Self {
        // SAFETY: the set is an array of integers, and zeros make it empty.
        let mut set = unsafe { std::mem::zeroed() };
        for &core in cores {
            // SAFETY: the cores come from a set of the same size.
            unsafe { libc::CPU_SET(core, &mut set) };
        }
        Self(set)
    }

    /// Confines this thread, and those that it starts later. It is safe to call after a fork.
    pub fn pin(&self) -> io::Result<()> {
        // SAFETY: the set has the size that is passed.
        match unsafe { libc::sched_setaffinity(0, size_of_val(&self.0), &self.0) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn divide(len: usize, workers: Option<usize>, clients: Option<usize>) -> Division {
        Division::new(&(0..len).collect::<Vec<_>>(), workers, clients)
    }

    #[test]
    fn each_side_gets_half_unless_told() {
        let sides = |it: Division| (it.server_cores, it.client_cores);
        assert_eq!(sides(divide(4, None, None)), (vec![0, 1], vec![2, 3]));
        assert_eq!(sides(divide(4, Some(3), None)), (vec![0, 1, 2], vec![3]));
        assert_eq!(sides(divide(4, None, Some(3))), (vec![0], vec![1, 2, 3]));
        assert_eq!(sides(divide(8, Some(1), Some(1))), (vec![0], vec![7]));
        assert_eq!(divide(2, None, None).caveat(), None);
    }

    #[test]
    fn too_many_threads_crowd_their_own_side() {
        let division = divide(2, Some(4), Some(2));
        assert!(division.caveat().unwrap().contains("more threads than cores"));
        assert_eq!((division.server_cores, division.client_cores), (vec![0], vec![1]));
    }

    #[test]
    fn a_single_core_is_shared_and_the_user_is_told() {
        assert!(divide(1, None, None).caveat().unwrap().contains("share the only core"));
    }

    #[test]
    fn the_threads_of_a_physical_core_stay_on_one_side() {
        assert_eq!(arrange((0..8).collect(), |core| core % 4), [0, 1, 4, 5, 7, 6, 3, 2]);
    }
}
