//! Writing a scenario in the layout that a person would use.

use serde::Serialize;
use toml_edit::ser::{ValueSerializer, to_document};
use toml_edit::{Item, Table};

use super::spec::{FORMAT, Spec};

/// Lists that are wider than this get a line for each item.
const WIDTH: usize = 80;

pub(crate) fn inline(value: &impl Serialize) -> String {
    value.serialize(ValueSerializer::new()).expect("a scenario is plain data").to_string()
}

pub(crate) fn document(spec: &Spec) -> String {
    let spec_without_seed = Spec { seed: 0, format: Some(FORMAT), ..spec.clone() };
    let mut document = to_document(&spec_without_seed).expect("a scenario is plain data");
    document.retain(|_, item| item.as_array().is_none_or(|list| !list.is_empty()));
    for (_, item) in document.iter_mut() {
        *item =
            std::mem::take(item).into_array_of_tables().map_or_else(as_section, |mut tables| {
                tables.iter_mut().for_each(wrap_lists);
                Item::ArrayOfTables(tables)
            });
    }
    // TOML's integers are signed, though its reader takes larger ones, so the seed goes in as text.
    let last_key = document.iter_mut().filter_map(|(_, item)| item.as_value_mut()).last();
    if spec.seed != 0 {
        let last_key = last_key.expect("the format is one");
        last_key.decor_mut().set_suffix(format!("\nseed = {}", spec.seed));
    }
    document.to_string()
}

/// Gives an inline table a heading, and so for those within it.
fn as_section(item: Item) -> Item {
    item.into_table().map_or_else(
        |other| other,
        |mut section| {
            section.iter_mut().for_each(|(_, inner)| *inner = as_section(std::mem::take(inner)));
            wrap_lists(&mut section);
            Item::Table(section)
        },
    )
}

fn wrap_lists(table: &mut Table) {
    let lists = table.iter_mut().filter_map(|(_, item)| item.as_array_mut());
    for list in lists.filter(|list| list.to_string().len() > WIDTH) {
        list.iter_mut().for_each(|item| item.decor_mut().set_prefix("\n  "));
        list.set_trailing_comma(true);
        list.set_trailing("\n");
    }
}
