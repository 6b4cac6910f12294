//! The parser finds the same commands however a stream is split, and refuses what is past a limit.

use splinter_resp::{Parser, Unreadable};

const BYTES_MAX: usize = 1 << 20;

/// The commands, with `|` between their words, and what ended them.
fn parse(stream: &[u8], read_bytes: usize) -> (Vec<String>, Option<Unreadable>) {
    let (mut parser, mut commands, mut rest) = (Parser::default(), Vec::new(), stream);
    while !rest.is_empty() {
        let spare = parser.spare();
        let len = spare.len().min(read_bytes).min(rest.len());
        spare[..len].copy_from_slice(rest.split_off(..len).unwrap());
        parser.filled(len);
        loop {
            match parser.advance(BYTES_MAX) {
                Ok(true) => {}
                Ok(false) => break,
                Err(unreadable) => return (commands, Some(unreadable)),
            }
            let words: Vec<_> =
                parser.words().map(|word| word.escape_ascii().to_string()).collect();
            commands.push(words.join("|"));
            parser.consume();
        }
    }
    (commands, None)
}

#[track_caller]
fn however_split(stream: &[u8]) -> (Vec<String>, Option<Unreadable>) {
    let whole = parse(stream, usize::MAX);
    for read_bytes in [1, 2, 3, 7, 4096] {
        assert!(parse(stream, read_bytes) == whole, "in reads of {read_bytes}");
    }
    whole
}

#[test]
fn arrays_and_inline_commands_mix_and_empty_ones_are_skipped() {
    let stream =
        b"*2\r\n$3\r\nGET\r\n$4\r\na\r\n\xff\r\n\r\n*0\r\n*-1\r\n  ping \n*1\r\n$0\r\n\r\n\
        SET \"a \\x00\\n\\\"\" 'it\\'s\\n' x\"y z\" \"\"\r\nSET a HTTP/1.1\r\n";
    let expected =
        [r"GET|a\r\n\xff", "ping", "", r#"SET|a \x00\n\"|it\'s\\n|xy z|"#, "SET|a|HTTP/1.1"];
    assert_eq!(however_split(stream), (expected.map(String::from).into(), None));
}

#[test]
fn a_long_command_leaves_its_neighbours_whole() {
    let word = "w".repeat(BYTES_MAX - 100);
    let stream = format!("a\n*1\r\n${}\r\n{word}\r\n{}", word.len(), "b\n".repeat(50_000));
    let (commands, end) = however_split(stream.as_bytes());
    assert_eq!((commands.len(), end), (50_002, None));
    assert!(commands[1] == word && commands[2..].iter().all(|command| command == "b"));
}

#[test]
fn what_is_malformed_or_announces_too_much_is_refused_at_once() {
    let (long_line, many_words) = ("a".repeat(70_000), "$0\r\n\r\n".repeat(200_000));
    for (stream, reason) in [
        ("*x\r\n", "multibulk"),
        ("*1\n", "multibulk"),
        ("*1048577\r\n", "multibulk"),
        ("*111111111111111111111111111", "multibulk"),
        ("*1\r\n:1\r\n", "'$'"),
        ("*1\r\n$-1\r\n", "bulk length"),
        ("*1\r\n$01\r\n", "bulk length"),
        ("*1\r\n$1\r\nab\r\n", "does not end"),
        ("*1\r\n$1048576\r\n", "TooLong"),
        ("*1\r\n$9223372036854775807\r\n", "TooLong"),
        (&format!("*200000\r\n{many_words}"), "TooLong"),
        ("GET \"a\r\n", "quotes"),
        ("GET 'a'b\r\n", "quotes"),
        (&long_line, "inline"),
        ("OPTIONS * HTTP/1.1\r\n", "Http"),
        ("host:x\r\n", "Http"),
    ] {
        let (commands, end) = however_split(format!("ok\n{stream}").as_bytes());
        assert!(commands == ["ok"] && format!("{end:?}").contains(reason), "{reason}: {end:?}");
    }
}
