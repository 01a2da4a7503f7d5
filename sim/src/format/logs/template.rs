//! Finding a value in a line by the words around it.

/// What stands for the `{}` of a template. Without words after it, that is the rest of the line.
/// ` * ` stands for one word, and a space beside the value for any number of them.
pub(super) fn value<'a>(template: &str, line: &'a str) -> Option<&'a str> {
    let (before, after) = template.split_once("{}").expect("a template has a place for its value");
    let mut parts = before.split(" * ");
    let first = parts.next().unwrap_or("").trim_end();
    // A lone bracket says little, so it is the one nearest to the words that follow.
    let start =
        if first.len() == 1 { line[..line.find(after)?].rfind(first)? } else { line.find(first)? };
    let mut rest = &line[start + first.len()..];
    for part in parts {
        let (_, past_word) = rest.trim_start().split_once(' ')?;
        rest = past_word.trim_start().strip_prefix(part.trim_end())?;
    }
    let end = if after.is_empty() { rest.len() } else { rest.find(after)? };
    Some(rest[..end].trim())
}
