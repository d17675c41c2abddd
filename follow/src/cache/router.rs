//! Sends commands to the right primaries, while slots move.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::layout::Layout;
use super::{Link, Reply, Words, is_refused};

const MOST_REDIRECTIONS: u64 = 50;

pub struct Router<'a> {
    link: &'a mut dyn Link,
    pub layout: Layout,
    /// The ids of the primaries that have appeared since this was last emptied. They have missed what went to all.
    pub newcomers: Vec<String>,
}

fn ask_layout(link: &mut dyn Link) -> Result<Layout> {
    let primaries = link.primaries()?;
    ensure!(!primaries.is_empty(), "Redis has no primary");
    Ok(Layout::new(primaries))
}

impl<'a> Router<'a> {
    pub fn new(link: &'a mut dyn Link) -> Result<Self> {
        Ok(Self { layout: ask_layout(link)?, link, newcomers: Vec::new() })
    }

    /// Fails after a failover, since the new primary may lack invalidations.
    pub fn refresh(&mut self) -> Result<()> {
        let layout = ask_layout(self.link)?;
        let lacked_by = |one: &Layout, other: &Layout| -> Vec<String> {
            other.primaries.iter().map(|it| it.id.clone()).filter(|id| one.index_of(id).is_none()).collect()
        };
        let (new, gone) = (lacked_by(&self.layout, &layout), lacked_by(&layout, &self.layout));
        self.layout = layout;
        ensure!(new.is_empty() || gone.is_empty(), "a primary of Redis has been replaced");
        self.newcomers.extend(new);
        Ok(())
    }

    /// Each command goes to the primary with that index, and the replies are in their order.
    pub fn send<'w>(&mut self, commands: impl IntoIterator<Item = (usize, &'w Words)>) -> Result<Vec<Reply>> {
        let mut pipelines: Vec<_> =
            self.layout.primaries.iter().map(|it| (it.id.as_str(), Vec::new())).collect();
        let order: Vec<_> = commands
            .into_iter()
            .map(|(primary, command)| (pipelines[primary].1.push(command), primary).1)
            .collect();
        if order.is_empty() {
            return Ok(Vec::new());
        }
        let mut replies: Vec<_> = self.link.exchange(&pipelines)?.into_iter().map(Vec::into_iter).collect();
        Ok(order.into_iter().filter_map(|primary| replies[primary].next()).collect())
    }

    /// Gives the first refusal of each command, if there is one.
    pub fn to_all(&mut self, commands: &[Words]) -> Result<Vec<Reply>> {
        let count = self.layout.primaries.len();
        let replies =
            self.send(commands.iter().flat_map(|command| (0..count).map(move |primary| (primary, command))))?;
        Ok(replies
            .chunks(count)
            .map(|each| each.iter().find(|it| it.is_err()).unwrap_or(&each[0]).clone())
            .collect())
    }

    pub fn by_key(&mut self, commands: &[Words]) -> Result<Vec<Reply>> {
        let asking = vec![b"ASKING".to_vec()];
        let mut replies = self.send(
            commands.iter().map(|command| (self.layout.owner(&command[1]), command)).collect::<Vec<_>>(),
        )?;
        for round in 0..MOST_REDIRECTIONS {
            let is_redirected =
                |reply| ["MOVED ", "ASK ", "TRYAGAIN"].iter().any(|code| is_refused(reply, code));
            let left: Vec<_> = (0..replies.len()).filter(|index| is_redirected(&replies[*index])).collect();
            if left.is_empty() {
                return Ok(replies);
            }
            sleep(Duration::from_millis(round));
            self.refresh()?;
            let (mut again, mut targets) = (Vec::new(), Vec::new());
            for index in left {
                let (command, key) = (&commands[index], &commands[index][1]);
                let heir = self.layout.heir(key).filter(|_| is_refused(&replies[index], "ASK "));
                again.extend(heir.map(|heir| (heir, &asking)));
                targets.push((index, again.len()));
                again.push((heir.unwrap_or_else(|| self.layout.owner(key)), command));
            }
            let answers = self.send(again)?;
            targets.into_iter().for_each(|(index, answer)| replies[index] = answers[answer].clone());
        }
        bail!("the nodes of the cluster disagree about a slot's owner")
    }

    pub fn ask(&mut self, command: Words) -> Result<Reply> {
        Ok(self.by_key(&[command])?.remove(0))
    }
}
