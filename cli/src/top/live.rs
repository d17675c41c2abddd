//! Runs the live view. Another thread reads the nodes, so that a silent one doesn't hold up the keys.

use std::io::{IsTerminal, stdout};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{process, thread};

use anyhow::Result;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::sampler::Sampler;
use super::view::View;

const KEY_WAIT: Duration = Duration::from_millis(50);

pub fn show(sampler: Sampler, interval: Duration) -> Result<()> {
    // Killed outright, it would leave the terminal unusable.
    let is_stopped = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, is_stopped.clone())?;
    }
    let outcome =
        ratatui::try_init().map_err(Into::into).and_then(|it| run(it, sampler, interval, &is_stopped));
    ratatui::restore();
    outcome
}

fn run(
    mut terminal: DefaultTerminal,
    mut sampler: Sampler,
    interval: Duration,
    is_stopped: &AtomicBool,
) -> Result<()> {
    let (mut view, (sender, summaries)) = (View::new(sampler.first(), interval), mpsc::sync_channel(1));
    thread::spawn(move || {
        thread::sleep(interval);
        // On a terminal that has closed, `event::poll` spins and never returns. SIGHUP doesn't always come.
        while stdout().is_terminal() {
            _ = sender.try_send(sampler.next());
            thread::sleep(interval);
        }
        process::exit(2);
    });
    let mut has_changed = true;
    while !is_stopped.load(Relaxed) {
        if has_changed {
            terminal.draw(|frame| view.draw(frame))?;
        }
        has_changed = event::poll(KEY_WAIT)?;
        if has_changed && let Event::Key(key) = event::read()? {
            match key.code {
                KeyCode::Char('q' | 'Q') | KeyCode::Esc => break,
                KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => break,
                KeyCode::Tab => view.next_ranking(),
                KeyCode::Down | KeyCode::Char('j') => view.scroll(1),
                KeyCode::Up | KeyCode::Char('k') => view.scroll(-1),
                _ => {}
            }
        }
        if let Ok(summary) = summaries.try_recv() {
            view.update(summary);
            has_changed = true;
        }
    }
    Ok(())
}
