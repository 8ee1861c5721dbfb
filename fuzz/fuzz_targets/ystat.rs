#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let [0x80, ..] = bytes {
        yappi_rs_fuzz::exercise(bytes);
    }
});
