//! The same random commands go to a real Redis, and must get the same answers.

use std::io::Write;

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
const PATTERN_PARTS: &[&str] = &["*", "?", "a", "b", "[", "]", "^", "-", "\\", "[a-b]", "[^a]"];

/// `K` is a key, `V` a value, `S` and `M` are times and `P` a pattern. `?` marks an optional word.
/// `U` is a time that no other command has: whether an equal one is later depends on the clock.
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
    "DBSIZE ?K",
    "SCAN 0 COUNT 1000 MATCH P",
    "SCAN 0 COUNT 1000 ?TYPE ?string",
    "SCAN 0 COUNT 1000 TYPE hash",
    "SCAN 0 COUNT 0",
    "SCAN text",
    "PING ?V ?V",
    "ECHO ?V",
    "SELECT 0 ?0",
    "SELECT 99",
    "FCALL",
    "HELLO 4",
    "HELLO text",
    "CLIENT SETNAME K",
    "CLIENT GETNAME",
    "CONFIG GET appendonly",
];

fn draw(random: &mut StdRng, unused_seconds: &mut Vec<u32>) -> Vec<String> {
    let form = FORMS.choose(random).unwrap();
    let word = |word: &str| {
        let word = match word.strip_prefix('?') {
            Some(word) => random.random::<bool>().then_some(word)?,
            None => word,
        };
        let choices = match word {
            "K" => KEYS,
            "V" => VALUES,
            "S" => SECONDS,
            "M" => MILLISECONDS,
            "U" => return Some(unused_seconds.pop().unwrap().to_string()),
            // Whether a run of stars takes the empty key differs between releases of Redis.
            "P" => {
                let count = random.random_range(1..5);
                let parts = (0..count).map(|_| *PATTERN_PARTS.choose(random).unwrap());
                return Some(parts.collect::<String>().replace("**", "*?"));
            }
            _ => &[word],
        };
        choices.choose(random).map(|word| word.to_string())
    };
    form.split(' ').filter_map(word).collect()
}

/// A reply without what may differ: the order of a scan, and the seconds that the test has taken.
fn comparable(command: &str, mut reply: Reply) -> String {
    match (command, &mut reply) {
        ("SCAN", Reply::Items(_, parts)) => {
            let Reply::Items(_, keys) = &mut parts[1] else { panic!("{parts:?}") };
            keys.sort();
        }
        ("TTL", Reply::Bytes(':', digits)) if !digits.starts_with(b"-") => {
            return format!("about {}000", reply.text().parse::<u64>().unwrap().div_ceil(1000));
        }
        _ => {}
    }
    reply.to_string()
}

#[test]
#[ignore = "needs redis-server"]
fn the_supported_commands_answer_as_redis_does() {
    let (server, redis) = (super::server(), Redis::start(&[]));
    let mut both = [super::connect(&server), Connection::open(&redis.address)];
    let mut random = StdRng::seed_from_u64(1);
    let mut unused_seconds: Vec<_> = (0..2000).map(|step| 1000 + 2000 * step).collect();
    unused_seconds.shuffle(&mut random);
    for protocol in ["2", "3"] {
        both.iter_mut().for_each(|it| drop(it.ask(&["HELLO", protocol])));
        for _ in 0..500 {
            let pipeline: Vec<_> = (0..random.random_range(1..40))
                .map(|_| draw(&mut random, &mut unused_seconds))
                .collect();
            for words in &pipeline {
                let words: Vec<_> = words.iter().map(String::as_str).collect();
                both.iter_mut().for_each(|it| it.send(&words));
            }
            for words in pipeline {
                let [ours, its] = both.each_mut().map(|it| comparable(&words[0], it.receive()));
                assert_eq!(ours, its, "{words:?}");
            }
        }
    }
    for line in [r#"ECHO "a\x41\n\"""#, r"  echo   'a\'\n'", r#"ECHO a"b c""#, r#"ECHO "a"b"#] {
        let [ours, its] = both.each_mut().map(|it| {
            write!(it.socket(), "\r\n{line}\n").unwrap();
            it.receive()
        });
        assert_eq!(ours, its, "{line}");
    }
}
