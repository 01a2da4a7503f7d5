//! Parting the text of `nft list ruleset` into words, and what is in braces into blocks.

use crate::format::capture::paste::Line;
use crate::format::error::Result;

const MAX_DEPTH: usize = 16;

#[derive(Debug)]
pub(super) struct Token<'a> {
    pub(super) kind: Kind<'a>,
    pub(super) line: Line<'a>,
    /// Its bytes in the line. A block that ends in another line takes the rest of this one.
    start: usize,
    end: usize,
}

#[derive(Debug)]
pub(super) enum Kind<'a> {
    Word(&'a str),
    Quoted(&'a str),
    /// A comma, or the `|` between flags.
    Comma,
    /// A semicolon, or the end of a line.
    End,
    Block(Vec<Token<'a>>),
}

impl<'a> Token<'a> {
    /// Empty for what is no bare word.
    pub(super) fn word(&self) -> &'a str {
        if let Kind::Word(word) = self.kind { word } else { "" }
    }

    pub(super) fn value(&self) -> Option<&'a str> {
        match self.kind {
            Kind::Word(text) | Kind::Quoted(text) => Some(text),
            _ => None,
        }
    }

    pub(super) fn block(&self) -> Option<&[Token<'a>]> {
        if let Kind::Block(tokens) = &self.kind { Some(tokens) } else { None }
    }

    pub(super) fn is_comma(&self) -> bool {
        matches!(self.kind, Kind::Comma)
    }

    pub(super) fn is_end(&self) -> bool {
        matches!(self.kind, Kind::End)
    }
}

pub(super) fn statements<'t, 'a>(block: &'t [Token<'a>]) -> impl Iterator<Item = &'t [Token<'a>]> {
    block.split(Token::is_end).filter(|statement| !statement.is_empty())
}

/// A statement as it was written, but for its counts, in which hosts with the same rules differ.
pub(super) fn text_of(statement: &[Token]) -> String {
    let first = &statement[0];
    let in_line =
        || statement.iter().take_while(|it| it.line.text.as_ptr() == first.line.text.as_ptr());
    let end = in_line().last().map_or(first.end, |last| last.end);
    let text = &first.line.text[first.start..end];
    match text.split_once("counter packets ") {
        Some((before, counts)) => {
            let after = counts.splitn(4, ' ').nth(3).unwrap_or("");
            format!("{before}{after}").trim().to_owned()
        }
        None => text.to_owned(),
    }
}

/// The statement that begins with the first line, and the number of lines that it takes.
pub(super) fn read<'a>(lines: &[Line<'a>]) -> Result<(Vec<Token<'a>>, usize)> {
    // The blocks that are open: the tokens before each, and its brace.
    let mut outer: Vec<(Vec<Token>, Token)> = Vec::new();
    let mut tokens: Vec<Token> = Vec::new();
    for (count, &line) in (1..).zip(lines) {
        let mut end = 0;
        while let Some(skipped) = line.text[end..].find(|c| !" \t()".contains(c)) {
            let start = end + skipped;
            let rest = &line.text[start..];
            let (kind, length) = match rest.as_bytes()[0] {
                b'#' if is_remark(rest, tokens.last()) => break,
                b'#' => (Kind::Word("#"), rest.len()),
                b',' | b'|' => (Kind::Comma, 1),
                b';' | b'{' | b'}' => (Kind::End, 1),
                b'"' => match rest[1..].find('"') {
                    Some(length) => (Kind::Quoted(&rest[1..=length]), length + 2),
                    None => return Err(line.error("a quotation is not closed", super::super::SAVE)),
                },
                _ => {
                    let length = rest.find(|c| " \t(){},|;\"".contains(c)).unwrap_or(rest.len());
                    (Kind::Word(&rest[..length]), length)
                }
            };
            end = start + length;
            let token = Token { kind, line, start, end };
            if rest.starts_with('{') {
                if outer.len() == MAX_DEPTH {
                    return Err(line.error("too many braces are open", "the limit is 16"));
                }
                outer.push((std::mem::take(&mut tokens), token));
            } else if rest.starts_with('}') {
                let Some((before, mut brace)) = outer.pop() else {
                    return Err(line.error("this brace closes nothing", super::super::SAVE));
                };
                let is_in_line = brace.line.text.as_ptr() == line.text.as_ptr();
                brace.end = if is_in_line { end } else { brace.line.text.len() };
                brace.kind = Kind::Block(std::mem::replace(&mut tokens, before));
                tokens.push(brace);
            } else {
                tokens.push(token);
            }
        }
        if outer.is_empty() {
            return Ok((tokens, count));
        }
        tokens.push(Token { kind: Kind::End, line, start: end, end });
    }
    Err(lines[0].error("this table is cut short", "save the whole of the output"))
}

/// Before release 1.0.6, `nft` shows an extension of iptables as a comment within its rule.
fn is_remark(comment: &str, before: Option<&Token>) -> bool {
    let is_in_statement = before.is_some_and(|token| !token.is_end() && !token.is_comma());
    comment.starts_with("# handle ") || !(is_in_statement || comment.contains("counter packets "))
}
