//! Facts as scripts for nft.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::TABLE;
use super::facts::{Fact, Map};
use super::frame;
use crate::nft::{regular_chain, replacement};

/// What is to be added to the table, and what to be taken out.
#[derive(Default)]
pub(super) struct Script {
    gone: BTreeMap<Map, String>,
    definitions: String,
    added: BTreeMap<Map, String>,
    unused: Unused,
}

/// Chains and sets that nothing refers to. Before Linux 6.2, that must have been settled by an earlier transaction.
#[derive(Default)]
pub(super) struct Unused {
    chains: Vec<String>,
    sets: Vec<String>,
}

/// All that the table is to have.
pub(super) struct Whole {
    content: String,
}

impl Script {
    pub(super) fn add(&mut self, fact: &Fact) {
        match fact {
            Fact::Clients(name, family) => {
                let _ = writeln!(
                    self.definitions,
                    "    set {name} {{ type {}; flags dynamic, timeout; }}",
                    family.address_type()
                );
            }
            Fact::Chain(name, rules) => self.definitions += &regular_chain(name, rules.iter().cloned()),
            Fact::Element { map, key, value } => self.added.entry(*map).or_default().extend([key, value, ",\n"]),
        }
    }

    pub(super) fn remove(&mut self, fact: &Fact) {
        match fact {
            Fact::Clients(name, _) => self.unused.sets.push(name.clone()),
            Fact::Chain(name, _) => self.unused.chains.push(name.clone()),
            Fact::Element { map, key, .. } => self.gone.entry(*map).or_default().extend([key, ",\n"]),
        }
    }

    /// Two transactions, of which either may be empty.
    pub(super) fn difference(self) -> [String; 2] {
        let table = TABLE.name;
        let elements = |verb, lists: BTreeMap<Map, String>| {
            String::from_iter(lists.iter().map(|(map, list)| format!("{verb} element {table} {map} {{ {list} }}\n")))
        };
        let mut script = elements("delete", self.gone);
        if !self.definitions.is_empty() {
            let _ = writeln!(script, "table {table} {{\n{}}}", self.definitions);
        }
        [script + &elements("add", self.added), self.unused.removal()]
    }

    /// For a script that only adds.
    pub(super) fn into_whole(self, hooks: &str) -> Whole {
        let declare = |(map, keyword, declaration)| {
            let elements = self.added.get(&map).map(|list| format!(" elements = {{ {list} }};")).unwrap_or_default();
            format!("    {keyword} {map} {{ {declaration};{elements} }}\n")
        };
        Whole { content: String::from_iter(frame::maps().map(declare)) + &self.definitions + hooks }
    }
}

impl Unused {
    fn removal(&self) -> String {
        let each = |command, names: &[String]| {
            String::from_iter(names.iter().map(|name| format!("{command} {} {name}\n", TABLE.name)))
        };
        each("flush chain", &self.chains) + &each("delete chain", &self.chains) + &each("delete set", &self.sets)
    }
}

impl Whole {
    /// This takes the place of any table, and forgets which client stays with which endpoint.
    pub(super) fn replacement(&self) -> String {
        replacement(TABLE.name, &self.content)
    }

    /// Two transactions that put all of a table right, and keep its clients' affinity. `listing` is of the present one.
    pub(super) fn renewal(&self, listing: &str) -> [String; 2] {
        let table = TABLE.name;
        let wanted = BTreeSet::from_iter(declared(&self.content));
        let mut unused = Unused::default();
        for (keyword, name) in declared(listing).filter(|present| !wanted.contains(present)) {
            (if keyword == "chain" { &mut unused.chains } else { &mut unused.sets }).push(name.to_owned());
        }
        let flushes =
            String::from_iter(frame::maps().map(|(map, keyword, _)| format!("flush {keyword} {table} {map}\n")));
        [format!("flush table {table}\n{flushes}table {table} {{\n{}}}\n", self.content), unused.removal()]
    }
}

/// The keyword and the name of each chain, set and map.
fn declared(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|word| ["chain", "set", "map"].contains(word)).zip(words.next())
    })
}
