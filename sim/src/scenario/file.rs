//! Reading text files as people save them.

use std::io::Read;
use std::path::Path;

use super::error::{Result, ScenarioError, fail};

const MAX_BYTES: u64 = 64 << 20;

/// A file's text. It may be UTF-8, UTF-16, UTF-32 or Latin-1, with any kind of line end.
pub(crate) fn read_text(path: &Path) -> Result<String> {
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
        Ok(_) => Ok(decode(&bytes)),
    }
}

fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let utf32 = |unit: fn([u8; 4]) -> u32| {
        let units = bytes.as_chunks().0.iter().copied().map(unit);
        units.map(|unit| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    };
    let text = match bytes {
        [0xff, 0xfe, 0, 0, ..] => utf32(u32::from_le_bytes),
        [0, 0, 0xfe, 0xff, ..] => utf32(u32::from_be_bytes),
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(u16::from_be_bytes),
        // A Latin-1 title above UTF-8 text must not spoil the rest.
        _ => bytes.utf8_chunks().fold(String::new(), |mut text, chunk| {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().copied().map(char::from));
            text
        }),
    };
    text.trim_start_matches('\u{feff}')
        .trim_end_matches('\u{1a}')
        .replace("\r\n", "\n")
        .replace('\r', "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_encoding_gives_the_same_text() {
        let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| {
            text.encode_utf16().flat_map(unit).collect::<Vec<u8>>()
        };
        for bytes in [
            "a = é\n".into(),
            "\u{feff}a = é\r\n".into(),
            b"a = \xe9\r".to_vec(),
            b"\xef\xbb\xbfa = \xe9\n".to_vec(),
            "\u{feff}a = é\n".chars().flat_map(|c| u32::from(c).to_le_bytes()).collect(),
            utf16("\u{feff}a = é\r\n", u16::to_le_bytes),
            utf16("a = é\n", u16::to_le_bytes),
            utf16("\u{feff}a = é\n", u16::to_be_bytes),
        ] {
            assert_eq!(decode(&bytes), "a = é\n", "{bytes:?}");
        }
    }
}
