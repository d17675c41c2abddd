//! Runs transcripts through the real `redis-cli`: the files in `tests/transcripts`, and the `redis` code
//! blocks of the README and the docs. Each file gets a new server.
//!
//! A line that starts with `> ` is typed, and the lines up to the next such line are what must be printed.
//! In those, `<10..20>` stands for an integer in that range, and `<name>` for any text, which later commands
//! can send as `<name>`. Lines that start with `#` are comments. A file runs in RESP2 and in RESP3, unless
//! its name ends in `.resp2.txt` or `.resp3.txt`; the docs show RESP2.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::harness::{Server, project_dir, redis_cli};

type Names = HashMap<String, String>;

fn type_into_cli(server: &Server, protocol: u8, line: &str) -> String {
    let mut cli = Command::new(redis_cli());
    cli.args(["--no-raw", "-p", &server.port.to_string(), &format!("-{protocol}")]);
    let mut cli = cli.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    writeln!(cli.stdin.take().unwrap(), "{line}").unwrap();
    String::from_utf8(cli.wait_with_output().unwrap().stdout).unwrap()
}

fn line_matches(expected: &str, printed: &str, names: &mut Names) -> bool {
    let parts = expected.split_once('<').and_then(|(before, rest)| Some((before, rest.split_once('>')?)));
    let Some((before, (placeholder, after))) = parts else { return expected == printed };
    let Some(text) = printed.strip_prefix(before).and_then(|rest| rest.strip_suffix(after)) else {
        return false;
    };
    if let Some((least, most)) = placeholder.split_once("..") {
        let range = least.parse::<i64>().unwrap()..=most.parse().unwrap();
        return text.parse().is_ok_and(|number| range.contains(&number));
    }
    names.insert(format!("<{placeholder}>"), text.into());
    true
}

/// Returns the number of commands.
fn run(path: &Path, transcript: &str, protocol: u8) -> usize {
    let (server, mut names) = (Server::with("cacheguard.bf-names yes"), Names::new());
    let lines: Vec<_> =
        transcript.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    let steps: Vec<_> = lines.chunk_by(|_, next| !next.starts_with("> ")).collect();
    for step in &steps {
        let (typed, expected) = (step[0].strip_prefix("> ").unwrap(), &step[1..]);
        let command =
            names.iter().fold(typed.to_owned(), |command, (name, text)| command.replace(name, text));
        let printed = type_into_cli(&server, protocol, &command);
        let matches = printed.lines().count() == expected.len()
            && expected.iter().zip(printed.lines()).all(|(want, got)| line_matches(want, got, &mut names));
        let expected = expected.join("\n");
        assert!(matches, "{path:?}, RESP{protocol}\n> {typed}\nexpected:\n{expected}\nprinted:\n{printed}");
    }
    steps.len()
}

fn files_in(dir: &str, extension: &str) -> impl Iterator<Item = PathBuf> {
    let paths = fs::read_dir(project_dir().join(dir)).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(move |path| path.extension().is_some_and(|own| own == extension))
}

fn run_page(path: &Path) -> usize {
    let page = fs::read_to_string(path).unwrap();
    let blocks: String =
        page.split("```").skip(1).step_by(2).filter_map(|it| it.strip_prefix("redis\n")).collect();
    run(path, &blocks, 2)
}

#[test]
fn transcript_files() {
    for path in files_in("tests/transcripts", "txt") {
        for (protocol, other) in [(2, ".resp3."), (3, ".resp2.")] {
            if !path.to_string_lossy().contains(other) {
                assert!(run(&path, &fs::read_to_string(&path).unwrap(), protocol) > 0, "{path:?} is empty");
            }
        }
    }
}

#[test]
fn the_readme_example() {
    assert!(run_page(&project_dir().join("README.md")) > 0);
}

#[test]
fn the_examples_in_the_docs() {
    assert!(files_in("docs", "md").map(|path| run_page(&path)).sum::<usize>() > 0);
}
