//! `top`: a live view of a server, in which k can be changed.

mod rates;
mod screen;
mod view;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use signal_hook::consts::{SIGINT, SIGTERM};
use splinter_client::Client;
use splinter_console::control::{ask, unexpected};
use splinter_console::text::printable;
use splinter_console::{Common, output};
use splinter_wire::control::{Answer, Command};

use self::rates::{Look, Rates};
use self::screen::{Screen, USUAL_SIZE};
use self::view::View;

/// Keys wait while the server is asked, so a silent one is soon given up until the next interval.
const WAIT_MAX: Duration = Duration::from_secs(2);

/// How often it looks for a signal.
const RECHECK: Duration = Duration::from_millis(200);

const TYPED_CHARS_MAX: usize = 16;

#[derive(Args)]
pub(crate) struct TopArgs {
    /// The time between updates
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = interval)]
    interval: Duration,
    /// Print one interval and end, as it does with --json or without a terminal
    #[arg(long)]
    once: bool,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number from 0.1 to 3600")
}

struct Top {
    client: Client,
    address: String,
    look: Look,
    view: View,
    /// The new k, while it is being typed.
    typed: Option<String>,
    /// What came of the last change to k, and why the last look failed.
    change: Option<Result<String>>,
    trouble: Option<anyhow::Error>,
}

pub(crate) fn run(common: &Common, args: &TopArgs) -> Result<()> {
    let client = common.connect_to_either()?;
    let mut look = Look::take(&client, false)?;
    if look.server.is_some() && common.tenant.is_none() {
        look = Look::take(&client, true)?;
    }
    let (address, mut view) = (client.first_address().to_owned(), View::default());
    if !(args.once || common.json) && io::stdout().is_terminal() && io::stdin().is_terminal() {
        let client = client.with_timeout(WAIT_MAX);
        let mut top = Top { client, address, look, view, typed: None, change: None, trouble: None };
        top.watch(args.interval)?;
        top.change.into_iter().flatten().for_each(output::note);
        return Ok(());
    }
    std::thread::sleep(args.interval);
    let after = Look::take(&client, look.tenant.is_none())?;
    let rates = Rates::between(&look, &after);
    if common.json {
        return Ok(output::json(&rates)?);
    }
    view.add(rates);
    Ok(output::line(view.lines(&address, &after, [2 * USUAL_SIZE[0], usize::MAX]).join("\n"))?)
}

impl Top {
    fn watch(&mut self, interval: Duration) -> Result<()> {
        let is_stopping = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, is_stopping.clone())?;
        }
        let screen = Screen::take()?;
        // The first figures come early, so that the screen is not empty for long.
        let (mut due, mut shown) = (Instant::now() + interval.min(RECHECK), Vec::new());
        while !is_stopping.load(Relaxed) {
            if Instant::now() >= due {
                self.trouble = self.update().err();
                due = Instant::now() + interval;
            }
            let lines = self.lines(screen.size());
            if lines != shown {
                screen.draw(&lines)?;
                shown = lines;
            }
            if event::poll(due.saturating_duration_since(Instant::now()).min(RECHECK))? {
                match event::read()? {
                    // Windows reports the release of a key too.
                    Event::Key(key) if !key.is_release() && self.ends_with(key) => break,
                    _ => shown.clear(),
                }
            }
        }
        Ok(())
    }

    fn update(&mut self) -> Result<()> {
        let look = Look::take(&self.client, self.look.tenant.is_none())?;
        self.view.add(Rates::between(&self.look, &look));
        self.look = look;
        Ok(())
    }

    fn lines(&self, [width, height]: [usize; 2]) -> Vec<String> {
        let mut lines =
            self.view.lines(&self.address, &self.look, [width, height.saturating_sub(2)]);
        lines.resize(height.saturating_sub(2), String::new());
        lines.push(printable(&match (&self.trouble, &self.change) {
            (Some(error), _) => format!("these figures are old: {error}"),
            (None, Some(Err(error))) => format!("error: {error}"),
            (None, Some(Ok(change))) => change.clone(),
            (None, None) => String::new(),
        }));
        lines.push(match (&self.typed, &self.look.server) {
            (Some(typed), _) => format!("k = {typed}_   Enter sets it   Esc leaves it"),
            (None, Some(_)) => {
                "+ doubles k   - halves k   k types it   u unsets it   q quits".into()
            }
            (None, None) => "q quits   (the workers and k are shown to the operator)".into(),
        });
        lines
    }

    /// Acts on a key, and tells whether it asks to quit.
    fn ends_with(&mut self, key: KeyEvent) -> bool {
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return key.code == KeyCode::Char('c');
        }
        let k = self.look.server.as_ref().map(|server| server.overload_k);
        match (key.code, &mut self.typed, k) {
            (KeyCode::Char(digit), Some(typed), _) if typed.len() < TYPED_CHARS_MAX => {
                typed.push(digit)
            }
            (KeyCode::Backspace, Some(typed), _) => _ = typed.pop(),
            (KeyCode::Esc, Some(_), _) => self.typed = None,
            (KeyCode::Enter, Some(_), _) => {
                let typed = self.typed.take();
                self.change = Some(self.set_k(typed));
            }
            (KeyCode::Char('q') | KeyCode::Esc, None, _) => return true,
            (KeyCode::Char('k'), None, Some(_)) => self.typed = Some(String::new()),
            (KeyCode::Char('u'), None, Some(_)) => self.change = Some(self.set_k(None)),
            (KeyCode::Char(sign @ ('+' | '=' | '-')), None, Some(k)) => {
                let k = if sign == '-' { k / 2.0 } else { k * 2.0 };
                self.change = Some(self.set_k(Some(k.to_string())));
            }
            _ => {}
        }
        false
    }

    /// Does `config set overload-k`, and says what holds now.
    fn set_k(&mut self, value: Option<String>) -> Result<String> {
        let answer = ask(&self.client, Command::SetConfig { key: "overload-k".into(), value })?;
        let (Answer::Settings { settings }, Some(server)) = (answer, &mut self.look.server) else {
            return Err(unexpected());
        };
        let setting = settings.first().ok_or_else(unexpected)?;
        server.overload_k = setting.value.parse()?;
        let note = setting.note.as_ref().map(|note| format!("; {note}")).unwrap_or_default();
        Ok(format!("overload-k = {} ({}){note}", setting.value, setting.source))
    }
}
