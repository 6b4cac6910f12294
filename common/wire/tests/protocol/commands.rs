//! Commands, which travel as JSON, are read back or refused.

use splinter_wire::Rights;
use splinter_wire::control::Command;

#[test]
fn a_command_with_any_value_of_any_byte_is_refused_or_survives_another_trip() {
    let commands = [
        Command::SetConfig { key: "k".into(), value: Some("é\n".into()) },
        Command::SetQuota { name: "n".into(), bytes: Some(u64::MAX) },
        Command::AddToken { rights: Rights::ALL, label: String::new() },
        Command::Backup { id: None, offset: 1 },
    ];
    for command in commands {
        let bytes = serde_json::to_vec(&command).unwrap();
        assert_eq!(serde_json::from_slice::<Command>(&bytes).unwrap(), command);
        for (place, byte) in (0..bytes.len() * 256).map(|it| (it / 256, it as u8)) {
            let mut changed = bytes.clone();
            changed[place] = byte;
            let Ok(read) = serde_json::from_slice::<Command>(&changed) else { continue };
            let again = serde_json::to_vec(&read).unwrap();
            assert_eq!(serde_json::from_slice::<Command>(&again).unwrap(), read);
        }
    }
}

#[test]
fn a_command_nested_too_deeply_for_the_stack_is_refused() {
    let nested = |depth| {
        let text =
            format!(r#"{{"x":{}{},"command":"stats"}}"#, "[".repeat(depth), "]".repeat(depth));
        serde_json::from_str::<Command>(&text).ok()
    };
    assert_eq!([10, 100_000].map(nested), [Some(Command::Stats), None]);
}
