//! Argument lists: what a caller passes, and what each parameter makes of it.

use serde::Serialize;
use splinter_api::codec::{Arguments, encode_arguments};

fn list(value: impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_arguments(&value, &mut bytes).unwrap();
    bytes
}

#[test]
fn a_tuple_is_the_list_and_any_other_value_is_its_only_element() {
    #[derive(Serialize)]
    struct Wrapped((u8, &'static str));

    assert_eq!(list(()), [0x80]);
    assert_eq!(list((1_u8, 2_u8)), [0x82, 1, 2]);
    assert_eq!(list("a"), list(("a",)));
    assert_eq!(list(vec![1, 2]), list((vec![1, 2],)));
    assert_eq!(list(Some((1, 2))), list(((1, 2),)));
    assert_eq!(list(Wrapped((1, "a"))), list(((1, "a"),)));
    assert_eq!(list(None::<u8>), list(((),)));
}

#[test]
fn a_list_is_appended_to_what_the_buffer_holds() {
    let mut bytes = vec![9, 9];
    encode_arguments("a", &mut bytes).unwrap();
    encode_arguments(&(1, 2), &mut bytes).unwrap();
    assert_eq!(bytes, [vec![9, 9], list("a"), list((1, 2))].concat());
}

#[test]
fn arguments_convert_to_their_parameters() {
    let bytes = list((5_i32, "text", &b"\xff\0"[..], "key", b"array"));
    let mut arguments = Arguments::new(&bytes).unwrap();
    assert_eq!(arguments.next("a"), Ok(5_u64));
    assert_eq!(arguments.next("b"), Ok("text"));
    for expected in [&b"\xff\0"[..], b"key", b"array"] {
        assert_eq!(arguments.next("c"), Ok(expected));
    }
    assert_eq!(arguments.end(), Ok(()));
}

#[test]
fn an_argument_that_does_not_fit_is_refused_by_name() {
    let refusal = |bytes: Vec<u8>| {
        Arguments::new(&bytes).unwrap().next::<u8>("amount").unwrap_err().to_string()
    };
    assert_eq!(refusal(list(256)), "argument `amount`: invalid value: integer `256`, expected u8");
    assert_eq!(refusal(list(-1)), "argument `amount`: invalid value: integer `-1`, expected u8");
    assert_eq!(refusal(list("1")), "argument `amount`: invalid type: string \"1\", expected u8");
    assert_eq!(refusal(list(())), "argument `amount`: it is missing");
}

#[test]
fn missing_trailing_options_are_none() {
    let bytes = list(1);
    let mut arguments = Arguments::new(&bytes).unwrap();
    assert_eq!(arguments.next("a"), Ok(Some(1)));
    assert_eq!(arguments.next("b"), Ok(None::<u8>));
    assert_eq!(arguments.next("c"), Ok(None::<&str>));
    assert_eq!(arguments.end(), Ok(()));
}

#[test]
fn what_is_left_over_or_is_no_list_is_refused() {
    let refusal = |bytes: &[u8]| {
        let mut arguments = Arguments::new(bytes)?;
        arguments.next::<u8>("a")?;
        arguments.end()
    };
    let refusal = |bytes: &[u8]| refusal(bytes).unwrap_err().to_string();
    assert_eq!(refusal(&list((1, 2))), "too many arguments: 2 for 1");
    assert_eq!(refusal(&[0x81, 1, 2]), "the encoded value is followed by more bytes");
    assert_eq!(refusal(&[0x82, 1]), "the encoded value is cut short");
    assert_eq!(refusal(&[1]), "the encoded value is not an array");
    assert_eq!(refusal(&[]), "the encoded value is not an array");
}
