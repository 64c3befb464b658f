//! The addresses of the job's sockets. Asking changes nothing, sends nothing and resolves no name.

use std::net::{Ipv6Addr, SocketAddr};
use std::os::fd::RawFd;

type Buffer = [u8; size_of::<libc::sockaddr_storage>()];

/// `None` if it is no socket, has no peer yet, or the peer has no name.
pub fn peer(socket: RawFd) -> Option<String> {
    in_words(&ask(socket, libc::getpeername)?)
}

pub fn own_address(socket: RawFd) -> Option<String> {
    in_words(&ask(socket, libc::getsockname)?)
}

/// `getpeername` fails until the peer has answered. This option does not, but must be given the address's length.
pub fn connecting_to(socket: RawFd) -> Option<String> {
    let mut address = ask(socket, libc::getsockname)?;
    let (bytes, mut length) = (address.as_mut_ptr().cast(), address.len() as libc::socklen_t);
    // SAFETY: `address` has `length` bytes. The call only asks, and is harmless on any number.
    let result =
        unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERNAME, bytes, &raw mut length) };
    in_words(&address).filter(|_| result == 0)
}

fn ask(
    socket: RawFd,
    question: unsafe extern "C" fn(RawFd, *mut libc::sockaddr, *mut libc::socklen_t) -> libc::c_int,
) -> Option<Vec<u8>> {
    let (mut address, mut length): (Buffer, _) = ([0; _], size_of::<Buffer>() as libc::socklen_t);
    // SAFETY: `address` has `length` bytes, and only the kernel writes there, which needs no alignment. Both
    // questions are harmless on any number.
    let result = unsafe { question(socket, address.as_mut_ptr().cast(), &raw mut length) };
    address.get(..length as usize).filter(|_| result == 0).map(<[u8]>::to_vec)
}

/// From the bytes of a `sockaddr_in`, `sockaddr_in6` or `sockaddr_un`.
fn in_words(address: &[u8]) -> Option<String> {
    let (family, rest) = address.split_first_chunk()?;
    let host = match (libc::c_int::from(u16::from_ne_bytes(*family)), rest) {
        (libc::AF_INET, [_, _, host @ ..]) => (*host.first_chunk::<4>()?).into(),
        (libc::AF_INET6, [_, _, _, _, _, _, host @ ..]) => {
            Ipv6Addr::from(*host.first_chunk::<16>()?).to_canonical()
        }
        (libc::AF_UNIX, [0, name @ ..]) => return Some(format!("@{}", up_to_nul(name))),
        (libc::AF_UNIX, [_, ..]) => return Some(up_to_nul(rest)),
        _ => return None,
    };
    let port = u16::from_be_bytes(*rest.first_chunk()?);
    (port != 0).then(|| SocketAddr::new(host, port).to_string())
}

fn up_to_nul(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]).into_owned()
}
