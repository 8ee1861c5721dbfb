//! Formats durations and counts for people.

/// Three significant digits, in a suitable unit. Rounds in integers, so that `words.js` gives the same.
pub fn duration(nanoseconds: u128) -> String {
    let units =
        [(999_500_000, 1_000_000_000, "s"), (999_500, 1_000_000, "ms"), (1_000, 1_000, "us")];
    let Some((_, scale, unit)) = units.into_iter().find(|(from, ..)| nanoseconds >= *from) else {
        return if nanoseconds == 0 { "0".into() } else { format!("{nanoseconds} ns") };
    };
    let decimals = [100, 1000].into_iter().filter(|part| nanoseconds < scale * 9995 / part).count();
    let step = scale / 10u128.pow(decimals as u32);
    format!("{:.decimals$} {unit}", ((nanoseconds + step / 2) / step * step) as f64 / scale as f64)
}

pub fn count(number: u128) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

pub fn plural(number: usize, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", count(number as u128))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_have_three_digits() {
        let shown =
            [0, 999, 1_234, 99_960, 999_600, 12_340_000_000, 7_200_000_000_000].map(duration);
        assert_eq!(shown, ["0", "999 ns", "1.23 us", "100 us", "1.00 ms", "12.3 s", "7200 s"]);
    }
}
