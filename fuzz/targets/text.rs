//! A mutator for text. Most changes to single bytes only break the syntax, so most of these change a
//! number or move a line.

const EDGES: [u64; 12] =
    [0, 1, 2, 3, 7, 64, 255, 65535, (1 << 20) - 1, u32::MAX as u64, i64::MAX as u64, u64::MAX];

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    let mut state = u64::from(seed);
    let mut below = |count: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % count.max(1)
    };
    let changed = match below(4) {
        0 => None,
        1 => with_line_moved(&data[..size], &mut below),
        _ => with_number_changed(&data[..size], &mut below),
    };
    match changed.filter(|changed| changed.len() <= most) {
        Some(changed) => {
            data[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, size, most),
    }
});

/// The line is dropped or repeated instead, half of the time.
fn with_line_moved(text: &[u8], below: &mut impl FnMut(usize) -> usize) -> Option<Vec<u8>> {
    let mut lines: Vec<_> = text.split_inclusive(|&byte| byte == b'\n').collect();
    let from = below(lines.len());
    let line = *lines.get(from)?;
    let how = below(4);
    if how != 0 {
        lines.remove(from);
    }
    if how != 1 {
        lines.insert(below(lines.len() + 1), line);
    }
    Some(lines.concat())
}

fn with_number_changed(text: &[u8], below: &mut impl FnMut(usize) -> usize) -> Option<Vec<u8>> {
    let from = below(text.len());
    let starts = |pair: &[u8]| !pair[0].is_ascii_alphanumeric() && pair[1].is_ascii_digit();
    let start = from + text[from..].windows(2).position(starts)? + 1;
    let end = start + text[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    Some([&text[..start], EDGES[below(EDGES.len())].to_string().as_bytes(), &text[end..]].concat())
}
