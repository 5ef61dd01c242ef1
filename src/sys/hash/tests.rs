//! The keyed hashes are the published ones.

use crate::sys::hash::Keys;
use crate::sys::roots::has_aes;

/// The example of AES-128 in FIPS 197, with its first byte on the left.
const PLAINTEXT: u128 = 0x00112233_44556677_8899aabb_ccddeeff;
const CIPHERTEXT: u128 = 0x69c4e0d8_6a7b0430_d8cdb780_70b4c55a;
const ROUND_KEYS: [u128; 11] = [
    0x00010203_04050607_08090a0b_0c0d0e0f,
    0xd6aa74fd_d2af72fa_daa678f1_d6ab76fe,
    0xb692cf0b_643dbdf1_be9bc500_6830b3fe,
    0xb6ff744e_d2c2c9bf_6c590cbf_0469bf41,
    0x47f7f7bc_95353e03_f96c32bc_fd058dfd,
    0x3caaa3e8_a99f9deb_50f3af57_adf622aa,
    0x5e390f7d_f7a69296_a7553dc1_0aa31f6b,
    0x14f9701a_e35fe28c_440adf4d_4ea9c026,
    0x47438735_a41c65b9_e016baf4_aebf7ad2,
    0x549932d1_f0855768_1093ed9c_be2c974e,
    0x13111d7f_e3944a17_f307a78b_4d2b30c5,
];

fn halves(block: u128) -> [u64; 2] {
    [(block >> 64) as u64, block as u64].map(u64::swap_bytes)
}

fn keys(halves: [[u64; 2]; 11]) -> Keys {
    Keys(core::array::from_fn(|index| halves.as_flattened()[index].into()))
}

#[test]
fn the_aes_function_gives_the_result_of_the_standards_example() {
    if !has_aes() {
        // This bypasses the capture of output, so that it is seen.
        let line = b"skipped sys::hash: this processor has no AES\n";
        return std::io::Write::write_all(&mut std::io::stderr(), line).unwrap();
    }
    let (mut round_keys, [address, rest]) = (ROUND_KEYS.map(halves), halves(PLAINTEXT));
    // An address fills half a block. The cipher starts by adding a key, which can bring the rest.
    round_keys[0][1] ^= rest;
    let found = keys(round_keys).hash(address as usize, true);
    assert_eq!(found.to_bytes(), CIPHERTEXT.to_be_bytes());
}

/// The key is the bytes 0 to 15, and the message 0 to 7.
#[test]
fn the_other_function_is_siphash_2_4() {
    let found =
        keys(ROUND_KEYS.map(halves)).hash(usize::from_ne_bytes([0, 1, 2, 3, 4, 5, 6, 7]), false);
    assert_eq!(found.to_bytes().as_chunks().0, [0x93f5_f579_9a93_2462_u64.to_ne_bytes(); 2]);
}
