//! Keeps secrets that were typed as flags out of process lists.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use coracle_protocol::bootstrap::BootstrapToken;

pub fn hide_secrets(args: &[OsString]) {
    let words: Vec<_> = args.iter().map(|arg| arg.as_bytes().to_vec()).collect();
    let flags = [coracle_config::secret_flags(), crate::commands::snapshot::secret_flags(), vec!["--new-token".into()]];
    let shown = masked(&words, &flags.concat());
    if shown != words {
        let line: Vec<u8> = shown.into_iter().flat_map(|word| word.into_iter().chain([0])).collect();
        if let Err(error) = coracle_host::process::overwrite_command_line(&line) {
            eprintln!("Warning: the token stays visible in process lists ({error}); prefer --token-file");
        }
    }
}

/// The same words at the same lengths, with stars for the values of `flags`.
fn masked(words: &[Vec<u8>], flags: &[String]) -> Vec<Vec<u8>> {
    let mask = |(at, word): (usize, &Vec<u8>)| {
        let value_start = |flag: &String| match word.strip_prefix(flag.as_bytes()) {
            _ if at > 0 && words[at - 1] == flag.as_bytes() => Some(0),
            Some([b'=', ..]) => Some(flag.len() + 1),
            Some(_) if !flag.starts_with("--") => Some(flag.len()),
            _ => None,
        };
        let mut word = word.clone();
        // `coracle token` takes bootstrap tokens without a flag.
        let is_token = |text: &str| text.starts_with("K10") || BootstrapToken::is_token(text);
        let bare = str::from_utf8(&word).is_ok_and(is_token).then_some(0);
        // And `coracle fleet token revoke` takes a user's token.
        let bare = bare.or(word.iter().position(|byte| *byte == b':').filter(|_| word.starts_with(b"token-")));
        let start = flags.iter().filter_map(value_start).chain(bare).min().unwrap_or(word.len());
        word[start..].fill(b'*');
        word
    };
    words.iter().enumerate().map(mask).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_spelling_of_a_secret_is_masked_and_nothing_else() {
        let words: Vec<_> =
            "c --token ab --token=ab -t ab -tab -t=ab --token-file ab".split(' ').map(Vec::from).collect();
        let shown = super::masked(&words, &coracle_config::secret_flags()).join(&b' ');
        assert_eq!(String::from_utf8(shown).unwrap(), "c --token ** --token=** -t ** -t** -t=** --token-file ab");
    }
}
