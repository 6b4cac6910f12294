//! The calls of all groups, in one map. Most groups have one call, and a map of their own would take
//! more memory than that.

use std::collections::BTreeMap;

use super::timers::Age;
use crate::task::Head;

pub(super) struct Member {
    pub(super) head: Head,
    /// When it runs again whatever the others do.
    pub(super) due_ns: Option<u64>,
}

#[derive(Default)]
pub(super) struct Members(BTreeMap<(usize, Age), Box<Member>>);

impl Members {
    pub(super) fn insert(&mut self, group: usize, age: Age, member: Member) {
        self.0.insert((group, age), Box::new(member));
    }

    pub(super) fn remove(&mut self, group: usize, age: Age) -> Option<Member> {
        self.0.remove(&(group, age)).map(|member| *member)
    }

    pub(super) fn head(&self, group: usize, age: Age) -> &Head {
        &self.0[&(group, age)].head
    }

    /// A group's calls, the oldest first.
    pub(super) fn of(&self, group: usize) -> impl Iterator<Item = (Age, &Head)> {
        let members = self.0.range((group, (i64::MIN, 0))..=(group, (i64::MAX, u64::MAX)));
        members.map(|(&(_, age), member)| (age, &member.head))
    }
}
