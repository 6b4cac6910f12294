//! The same random commands go to a real Redis, and must get the same answers.

use std::io::Write;
use std::time::UNIX_EPOCH;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use super::connection::{Connection, Reply};
use super::real::Redis;

const KEYS: &[&str] = &["a", "b", "ab", "", "a*", "[a]", "b\r\n", "é", "a-b", "\\", "^"];
const VALUES: &[&str] = &[
    "0",
    "7",
    "-3",
    "007",
    "+1",
    " 1",
    "-0",
    "1.5",
    "",
    "text",
    "9223372036854775807",
    "-9223372036854775808",
    "9223372036854775808",
];
/// Far apart, so that the time which a test takes changes no comparison.
const SECONDS: &[&str] = &["1000000", "2000000", "0", "-1", "x", "9223372036854775807"];
const MILLISECONDS: &[&str] = &["3000000000", "0", "-5", "", "9223372036854775807"];
const PLACES: &[&str] = &["0", "1", "2", "5", "30", "-1", "-2", "-30", "x"];
/// Sums of these are exact in binary too.
const FLOATS: &[&str] =
    &["0", "1", "-2.5", "0.125", "1.25e2", "+3", ".5", "-0", "inf", "nan", "", "1 "];
const PATTERN_PARTS: &[&str] = &["*", "?", "a", "b", "[", "]", "^", "-", "\\", "[a-b]", "[^a]"];

/// `K` is a key, `V` a value, `S` and `M` are times, `N` is a place, `F` a float and `P` a pattern. `?` marks
/// an optional word, and `;` begins another command, in which `k` is the form's first key.
///
/// `U` is a time that no other command has: whether an equal one is later depends on the clock. `Ums` is
/// that in milliseconds, and `@` adds the time at which the test began.
const FORMS: &[&str] = &[
    "GET K",
    "get K ?K",
    "SET K V",
    "SET K V ?NX ?get",
    "SET K V ?XX ?GET EX S",
    "set K V px M ?nx ?XX ?EX ?S",
    "SET K ?V ?V",
    "DEL K ?K ?K",
    "EXISTS ?K ?K K",
    "MGET ?K ?K ?K",
    "MSET K V ?K ?V",
    "INCR K",
    "DECR ?K",
    "INCRBY K V",
    "DECRBY K V",
    "EXPIRE K S ?NX ?XX",
    "EXPIRE K U ?XX ?GT ?LT",
    "EXPIRE K U ?NX GT",
    "EXPIRE K S ?V",
    "TTL K",
    "SET K V ?NX ?GET KEEPTTL",
    "SET K V ?XX EXAT @U",
    "SET K V ?GET pxat @Ums ?KEEPTTL",
    "SET K V ?GET ?EXAT ?1 ?PXAT 1",
    "SET K V EXAT 0",
    "SETEX K S V",
    "PSETEX K M ?V",
    "SETNX K ?V",
    "MSETNX K V ?K ?V",
    "GETSET K ?V",
    "GETDEL ?K",
    "GETEX K ?PERSIST ?persist",
    "GETEX K ?PERSIST EX U",
    "GETEX K PXAT @Ums",
    "GETEX K EXAT ?1",
    "SET K V ; GETEX k PX M",
    "SET K V ; GETEX k EXAT 0",
    "APPEND K ?V",
    "STRLEN ?K",
    "GETRANGE K N N",
    "SETRANGE K N V",
    "INCRBYFLOAT float F",
    "SET float F ?EX ?U",
    "TTL float",
    "PEXPIRE K M ?NX",
    "PEXPIRE K Ums ?XX ?GT",
    "EXPIREAT K @U ?NX ?LT",
    "PEXPIREAT K @Ums ?GT",
    "EXPIREAT K N ?XX ?LT",
    "PERSIST ?K",
    "PTTL K",
    "EXPIRETIME K",
    "PEXPIRETIME K",
    "UNLINK K ?K",
    "TYPE ?K",
    "TOUCH K ?K",
    "RENAME K K",
    "RENAMENX K ?K",
    "COPY K K ?REPLACE",
    "COPY K K DB ?0 ?replace",
    "COPY K K DB 99",
    "TIME ?K",
    "EXEC",
    "DISCARD",
    "UNWATCH",
    "PING ?V ?V",
    "ECHO ?V",
    "SELECT 0 ?0",
    "SELECT 99",
    "FCALL",
    "CLIENT GETNAME",
    "CONFIG GET appendonly",
];

/// Those that Splinter refuses after `MULTI`.
const LONE_FORMS: &[&str] = &[
    "DBSIZE ?K",
    "SCAN 0 COUNT 1000 MATCH P",
    "SCAN 0 COUNT 1000 ?TYPE ?string",
    "SCAN 0 COUNT 1000 TYPE hash",
    "SCAN 0 COUNT 0",
    "SCAN text",
    "KEYS ?P",
    "FLUSHDB ?ASYNC ?V ?V ?V",
    "FLUSHALL ?sync ?V ?V ; RANDOMKEY",
    "HELLO 4",
    "HELLO text",
    "CLIENT SETNAME K",
    "FUNCTION LIST",
    "FUNCTION DELETE absent",
    "FUNCTION FLUSH ?SYNC",
    // In Splinter, the watch on an absent key can also end when another key is deleted.
    "SET K V ; WATCH k",
    "SET K V ; WATCH k ?k",
    "SET K V ; WATCH k ; SETRANGE k N V",
    "SET K V ; WATCH k ; GETEX k ?PERSIST",
    "SET K V ; WATCH k ; RENAMENX k K",
];

struct Script {
    random: StdRng,
    unused_seconds: Vec<u64>,
    began_s: u64,
}

impl Script {
    fn word(&mut self, word: &str) -> Option<String> {
        let Self { random, unused_seconds, began_s } = self;
        let word = match word.strip_prefix('?') {
            Some(word) => random.random::<bool>().then_some(word)?,
            None => word,
        };
        let choices = match word {
            "K" => KEYS,
            "V" => VALUES,
            "S" => SECONDS,
            "M" => MILLISECONDS,
            "N" => PLACES,
            "F" => FLOATS,
            "U" | "Ums" | "@U" | "@Ums" => {
                let seconds =
                    unused_seconds.pop().unwrap() + u64::from(word.contains('@')) * *began_s;
                return Some(format!("{seconds}{}", if word.ends_with("ms") { "000" } else { "" }));
            }
            // Whether a run of stars takes the empty key differs between releases of Redis.
            "P" => {
                let count = random.random_range(1..5);
                let parts = (0..count).map(|_| *PATTERN_PARTS.choose(random).unwrap());
                return Some(parts.collect::<String>().replace("**", "*?"));
            }
            _ => &[word],
        };
        choices.choose(random).map(|word| word.to_string())
    }

    fn add(&mut self, form: &str, pipeline: &mut Vec<Vec<String>>) {
        let first = pipeline.len();
        for command in form.split(" ; ") {
            let words = command.split(' ').filter_map(|word| self.word(word));
            let key = |word: String| if word == "k" { pipeline[first][1].clone() } else { word };
            pipeline.push(words.map(key).collect());
        }
    }

    fn pipeline(&mut self) -> Vec<Vec<String>> {
        let mut pipeline = Vec::new();
        for _ in 0..self.random.random_range(1..30) {
            let (forms, count, ends) = match self.random.random_range(0..10) {
                0 => (
                    FORMS,
                    self.random.random_range(0..8),
                    &["EXEC", "EXEC", "MULTI ; EXEC", "DISCARD"][..],
                ),
                1 | 2 => (LONE_FORMS, 1, &[][..]),
                _ => (FORMS, 1, &[][..]),
            };
            let end = ends.choose(&mut self.random);
            let body = Vec::from_iter((0..count).map(|_| *forms.choose(&mut self.random).unwrap()));
            let all = end.map(|_| "MULTI").into_iter().chain(body).chain(end.copied());
            // A stray EXEC may have ended the transaction, and a stray MULTI begun another.
            all.chain(end.map(|_| "DISCARD").filter(|_| end == Some(&"MULTI ; EXEC")))
                .for_each(|form| self.add(form, &mut pipeline));
        }
        pipeline
    }

    /// A reply without what may differ: the order of keys, and the seconds that the test has taken.
    fn comparable(&self, command: &str, queued: &[String], mut reply: Reply) -> String {
        let unit = if command.starts_with('P') { 1000 } else { 1 };
        match (command, &mut reply) {
            ("SCAN", Reply::Items(_, parts)) => {
                return self.comparable("KEYS", &[], parts.remove(1));
            }
            ("KEYS", Reply::Items(_, keys)) => keys.sort(),
            ("RANDOMKEY", Reply::Bytes('$', key)) => key.clear(),
            ("TIME", Reply::Items(_, parts)) => {
                assert!(parts[1].text().parse::<u32>().unwrap() < 1_000_000);
                return format!(
                    "{}",
                    (parts[0].text().parse::<u64>().unwrap() - self.began_s) / 1000
                );
            }
            ("TTL" | "PTTL", Reply::Bytes(':', digits)) if !digits.starts_with(b"-") => {
                return format!(
                    "about {}",
                    reply.text().parse::<u64>().unwrap().div_ceil(1000 * unit)
                );
            }
            ("EXPIRETIME" | "PEXPIRETIME", Reply::Bytes(':', digits))
                if !digits.starts_with(b"-") =>
            {
                let seconds = reply.text().parse::<u64>().unwrap() / unit;
                return format!("about {}", (seconds - self.began_s) / 1000);
            }
            ("EXEC", Reply::Items(_, items)) => {
                assert_eq!(items.len(), queued.len());
                let each = queued.iter().zip(items.drain(..));
                return each.map(|(name, it)| self.comparable(name, &[], it) + " ").collect();
            }
            _ => {}
        }
        reply.to_string()
    }
}

#[test]
#[ignore = "needs redis-server"]
fn the_supported_commands_answer_as_redis_does() {
    let (server, redis) = (super::server(), Redis::start(&[]));
    let mut both = [super::connect(&server), Connection::open(&redis.address)];
    let mut random = StdRng::seed_from_u64(1);
    let mut unused_seconds: Vec<_> = (0..20_000).map(|step| 1000 + 2000 * step).collect();
    unused_seconds.shuffle(&mut random);
    let began_s = UNIX_EPOCH.elapsed().unwrap().as_secs();
    let (mut script, mut queued) = (Script { random, unused_seconds, began_s }, Vec::new());
    let (mut committed, mut foiled) = (0, 0);
    for protocol in ["2", "3"] {
        both.iter_mut().for_each(|it| drop(it.ask(&["HELLO", protocol])));
        for _ in 0..1500 {
            let mut pipeline = script.pipeline();
            if script.random.random_ratio(1, 20) {
                script.add("MULTI ; RESET ; GET K ; GET absent", &mut pipeline);
                pipeline.push(vec!["HELLO".into(), protocol.into()]);
            }
            for words in &pipeline {
                let words: Vec<_> = words.iter().map(String::as_str).collect();
                both.iter_mut().for_each(|it| it.send(&words));
            }
            for (place, words) in pipeline.iter().enumerate() {
                let [ours, its] =
                    both.each_mut().map(|it| script.comparable(&words[0], &queued, it.receive()));
                if *words != ["HELLO", protocol] {
                    assert_eq!(ours, its, "the last of {:?}", &pipeline[..=place]);
                }
                match (&*words[0], &*its) {
                    (_, "+QUEUED") => queued.push(words[0].clone()),
                    ("MULTI", "+OK") => queued.clear(),
                    ("EXEC", "*-1" | "_") => foiled += 1,
                    ("EXEC", _) => committed += usize::from(!its.starts_with("-E")),
                    _ => {}
                }
            }
        }
    }
    assert!(committed > 500 && foiled > 100, "{committed} and {foiled}");
    for line in [r#"ECHO "a\x41\n\"""#, r"  echo   'a\'\n'", r#"ECHO a"b c""#, r#"ECHO "a"b"#] {
        let [ours, its] = both.each_mut().map(|it| {
            write!(it.socket(), "\r\n{line}\n").unwrap();
            it.receive()
        });
        assert_eq!(ours, its, "{line}");
    }
}
