//! Reading text files as people save them.

use std::io::Read;
use std::path::Path;

use super::error::{Result, ScenarioError, fail};

const MAX_BYTES: u64 = 64 << 20;

/// A file's text. It is UTF-8, unless a byte order mark says UTF-16, with any kind of line end.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    decode(&read_bytes(path)?, path)
}

pub(crate) fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| match file.metadata()?.len() {
        len if len > MAX_BYTES => Ok(len),
        _ => file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map(|len| len as u64),
    });
    match read {
        Err(error) => {
            Err(ScenarioError::new(format!("cannot read {}: {error}", path.display()), ""))
        }
        Ok(len) if len > MAX_BYTES => {
            fail(format!("{} is too large", path.display()), "the limit is 64 MiB")
        }
        Ok(_) => Ok(bytes),
    }
}

fn decode(bytes: &[u8], path: &Path) -> Result<String> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    if text.chars().take(2).any(|c| c == '\0') {
        let problem = format!("{} is not UTF-8, or UTF-16 with a byte order mark", path.display());
        return fail(problem, "save it as UTF-8, or convert it with iconv");
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
