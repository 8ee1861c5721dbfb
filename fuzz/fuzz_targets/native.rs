#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let [0x81..=0x8f | 0xde | 0xdf, ..] = bytes {
        yappi_rs_fuzz::exercise(bytes);
    }
});
