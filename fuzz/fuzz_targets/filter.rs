//! Stored filters and chunks: whatever loads has no false negative, and dumps as something that loads.

#![no_main]

use cacheguard_core::bloom::sizing::Params;
use cacheguard_core::bloom::{Filter, Growth, Seed};
use cacheguard_core::error::{Error, FormatError, Result};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

fn small(_: u64, total: u64) -> Result<()> {
    if total < 1 << 16 { Ok(()) } else { Err(Error::OutOfMemory) }
}

fn exercise(mut filter: Filter) {
    let (items, mut were_new) = (&b"abcdefgh".map(|byte| [byte]), Vec::new());
    _ = filter.add(items, &mut were_new, Growth { allowance: &small, is_replayed: false });
    filter.may_contain_each(&items[..were_new.len()], |_| {}, |present| assert!(present));
    assert!(items[..were_new.len()].iter().all(|item| filter.may_contain(item)));
    let mut copy = Filter::from_header(&filter.header(), &|_, _| Ok(())).unwrap();
    filter
        .chunks_to_send()
        .for_each(|chunk| copy.load_chunk(chunk.iterator(), &filter.sealed(&chunk)).unwrap());
}

/// A real header with some bytes replaced and a true checksum, which no fuzzer could guess.
fn patched_header(items: u8, patches: &[(u8, u8)]) -> Vec<u8> {
    let params = Params { capacity: 2, ..Params::default() };
    let mut filter = Filter::new(params, Seed([7; 32]), &small).unwrap();
    _ = filter.add(
        &(0..items % 8).map(|item| [item]).collect::<Vec<_>>(),
        &mut Vec::new(),
        Growth { allowance: &small, is_replayed: false },
    );
    let mut header = filter.header();
    let length = header.len() - 8;
    patches.iter().for_each(|(place, byte)| header[usize::from(*place) % length] = *byte);
    [&header[..length], &xxh3_64(&header[..length]).to_le_bytes()].concat()
}

type Input<'a> = (u8, Vec<(u8, u8)>, Vec<(i64, &'a [u8])>);

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    let (items, patches, chunks) = input;
    chunks.iter().for_each(|(_, bytes)| _ = Filter::from_header(bytes, &small));
    let header = patched_header(items, &patches);
    if let Ok(mut filter) = Filter::from_header(&header, &small) {
        let seed = u64::from_le_bytes(header[26..34].try_into().unwrap());
        for (iterator, bits) in &chunks {
            let offset = iterator.wrapping_sub(1 + bits.len() as i64) as u64;
            _ = filter.load_chunk(*iterator, bits);
            _ = filter.load_chunk(
                *iterator,
                &[bits, &xxh3_64_with_seed(bits, seed ^ offset).to_le_bytes()[..]].concat(),
            );
            _ = filter.dump_after(*iterator);
        }
        exercise(filter);
    }
    let mut stream = chunks.iter().map(|(flag, bits)| (bits, *flag != 1));
    if let Ok(filter) = Filter::from_stream(&header, || stream.next().ok_or(FormatError::Damaged)) {
        exercise(filter);
    }
});
