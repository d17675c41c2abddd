//! Stored filters and chunks: whatever loads has no false negative, and dumps as something that loads.

#![no_main]

use cacheguard_fuzz::domain::bloom::Filter;
use cacheguard_fuzz::domain::error::{Error, FormatError, Result};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

fn small(_: u64, total: u64) -> Result<()> {
    if total < 1 << 16 { Ok(()) } else { Err(Error::OutOfMemory) }
}

fn exercise(mut filter: Filter) {
    let (items, mut were_new) = (&b"abcdefgh".map(|byte| [byte]), Vec::new());
    _ = filter.add(items, &mut were_new, &small);
    filter.may_contain_each(&items[..were_new.len()], |present| assert!(present));
    assert!(items[..were_new.len()].iter().all(|item| filter.may_contain(item)));
    let mut copy = Filter::from_header(&filter.header(), &|_, _| Ok(())).unwrap();
    filter
        .chunks_to_send()
        .for_each(|chunk| copy.load_chunk(chunk.iterator(), &filter.sealed(&chunk)).unwrap());
}

libfuzzer_sys::fuzz_target!(|input: (&[u8], Vec<(i64, &[u8])>)| {
    let (header, chunks) = input;
    _ = Filter::from_header(header, &small);
    // With true checksums, which no fuzzer could guess.
    let header = [header, &xxh3_64(header).to_le_bytes()].concat();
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
