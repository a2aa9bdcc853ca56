//! Changes to a lock file that leave its comments and layout as they are.

use toml_edit::{DocumentMut, Item, TomlError, value};

use crate::lock::{Pin, Recipe};

pub(crate) struct LockText(DocumentMut);

impl LockText {
    pub(crate) fn parse(text: &str) -> Result<Self, TomlError> {
        text.parse().map(Self)
    }

    pub(crate) fn set_version(&mut self, recipe: &Recipe, version: &str) {
        self.build(recipe)["version"] = value(version);
    }

    pub(crate) fn set_pin(&mut self, recipe: &Recipe, archive: usize, architecture: &str, pin: &Pin) {
        let entry = &mut self.build(recipe)["archives"][archive]["pins"][architecture];
        entry["path"] = value(&pin.path);
        entry["sha256"] = value(&pin.sha256);
        if let Some(size) = pin.size {
            entry["size"] = value(size.cast_signed());
        }
    }

    fn build(&mut self, recipe: &Recipe) -> &mut Item {
        &mut self.0[recipe.component.name()]["sources"][recipe.source.key()]
    }
}

impl std::fmt::Display for LockText {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}
