//! Queries on the friendship graph. Nothing writes to it, so each has one right answer.

use std::fmt;

use rand::RngExt;
use splinter_client::{Completion, Polled};
use splinter_tao::QUERY_LEN_MAX;

use super::answers::{PAGE_LEN, expect_object, expect_page};
use super::mix::Kind;
use super::model::{FRIEND, Person};
use crate::error::expect;
use crate::{Random, Result};

/// A query about one person.
#[derive(Clone, Copy, Debug)]
pub(super) struct Read {
    /// An index among the people.
    person: usize,
    query: Query,
}

#[derive(Clone, Copy, Debug)]
enum Query {
    Object,
    Count,
    Range {
        position: usize,
        limit: usize,
    },
    /// A page from this time back.
    TimeRange {
        high: u64,
    },
    /// Whether `id2` is a friend, and since when if so.
    Get {
        id2: u64,
        time: Option<u64>,
    },
}

impl Read {
    /// A query about a uniformly random person, or `None` if `kind` is no such query.
    #[inline]
    pub(super) fn draw(kind: Kind, people: &[Person], random: &mut Random) -> Option<Self> {
        let person = random.random_range(0..people.len());
        let friends = &people[person].friends;
        let query = match kind {
            Kind::ObjGet => Query::Object,
            Kind::AssocCount => Query::Count,
            Kind::AssocRange => Query::Range { position: 0, limit: PAGE_LEN },
            Kind::AssocTimeRange => {
                Query::TimeRange { high: friends[random.random_range(0..friends.len())].1 }
            }
            // Half ask about a friend, and half about anyone.
            Kind::AssocGet if random.random() => {
                let (id2, time) = friends[random.random_range(0..friends.len())];
                Query::Get { id2, time: Some(time) }
            }
            Kind::AssocGet => {
                let id2 = people[random.random_range(0..people.len())].id;
                Query::Get { id2, time: friends.iter().find(|it| it.0 == id2).map(|it| it.1) }
            }
            _ => return None,
        };
        Some(Self { person, query })
    }

    /// Queries that together read every person's object, count and whole list.
    pub(super) fn of_everything(people: &[Person]) -> Vec<Self> {
        let of_person = |(person, Person { friends, .. }): (usize, &Person)| {
            let positions = (0..=friends.len()).step_by(QUERY_LEN_MAX);
            let pages = positions.map(|position| Query::Range { position, limit: QUERY_LEN_MAX });
            let queries = [Query::Object, Query::Count].into_iter().chain(pages);
            queries.map(move |query| Self { person, query })
        };
        people.iter().enumerate().flat_map(of_person).collect()
    }

    /// The id of the object that it asks for, if it asks for one.
    #[inline]
    pub(super) fn object(&self, people: &[Person]) -> Option<u64> {
        matches!(self.query, Query::Object).then(|| people[self.person].id)
    }

    #[inline]
    pub(super) fn kind(&self) -> Kind {
        match self.query {
            Query::Object => Kind::ObjGet,
            Query::Count => Kind::AssocCount,
            Query::Range { .. } => Kind::AssocRange,
            Query::TimeRange { .. } => Kind::AssocTimeRange,
            Query::Get { .. } => Kind::AssocGet,
        }
    }

    #[inline]
    pub(super) fn submit(&self, people: &[Person], tag: u64, client: &mut Polled) {
        let (id, function) = (people[self.person].id, self.kind().function());
        match self.query {
            Query::Object => client.invoke(tag, function, (id,)),
            Query::Count => client.invoke(tag, function, (id, FRIEND)),
            Query::Range { position, limit } => {
                client.invoke(tag, function, (id, FRIEND, position, limit));
            }
            Query::TimeRange { high } => {
                client.invoke(tag, function, (id, FRIEND, high, 0, PAGE_LEN));
            }
            Query::Get { id2, .. } => client.invoke(tag, function, (id, FRIEND, [id2])),
        }
    }

    #[inline]
    pub(super) fn check(&self, people: &[Person], completion: &Completion) -> Result<()> {
        let Person { id, friends } = &people[self.person];
        let what = fmt::from_fn(|out| write!(out, "{} of node {id}", self.kind().function()));
        let page = |position: usize, limit| &friends[position..friends.len().min(position + limit)];
        match self.query {
            Query::Object => expect_object(what, completion, Some(*id)),
            Query::Count => expect(what, completion.result(), friends.len()),
            Query::Range { position, limit } => {
                expect_page(what, completion, page(position, limit))
            }
            Query::TimeRange { high } => {
                let position = friends.partition_point(|&(_, time)| time > high);
                expect_page(what, completion, page(position, PAGE_LEN))
            }
            Query::Get { id2, time } => {
                expect_page(what, completion, time.map(|time| (id2, time)).as_slice())
            }
        }
    }
}
