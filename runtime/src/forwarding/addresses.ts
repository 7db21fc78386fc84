import { isIP } from 'node:net';
import ipaddr from 'ipaddr.js';

export type AddressRange = ReturnType<typeof ipaddr.parseCIDR>;

const GLOBAL_IPV6 = ipaddr.parseCIDR('2000::/3');

/** Whether an IP address is anything but ordinary public unicast. Forms that embed IPv4 count as private too. */
export function isPrivateAddress(text: string): boolean {
  const address = ipaddr.process(text);
  return address.range() !== 'unicast' || (address.kind() === 'ipv6' && !address.match(GLOBAL_IPV6));
}

/** Reads `192.0.2.0/24`, or a single address. Throws on anything else. */
export function parseRange(text: string): AddressRange {
  if (text.includes('/')) return ipaddr.parseCIDR(text);
  const address = ipaddr.process(text);
  return [address, address.kind() === 'ipv4' ? 32 : 128];
}

/** The parser alone would take `10/8` for 0.0.0.10/8, and `010.0.0.0/8` for octal. */
export const isRange = (text: string): boolean =>
  isIP(text.split('/')[0] ?? '') !== 0 && (!text.includes('/') || ipaddr.isValidCIDR(text));

export function inRanges(text: string, ranges: readonly AddressRange[]): boolean {
  if (ranges.length === 0 || !ipaddr.isValid(text)) return false;
  const address = ipaddr.process(text);
  return ranges.some((range) => range[0].kind() === address.kind() && address.match(range));
}

/** What limits count by: an IPv4 address, or an IPv6 prefix, since one subscriber holds a whole prefix. */
export function clientKey(text: string, ipv6Prefix: number): string {
  if (!ipaddr.isValid(text)) return '';
  const address = ipaddr.process(text);
  if (address.kind() === 'ipv4') return address.toString();
  const mask = ipaddr.IPv6.subnetMaskFromPrefixLength(ipv6Prefix).toByteArray();
  return Buffer.from(address.toByteArray().map((byte, at) => byte & (mask[at] ?? 0))).toString('hex');
}

/** The nearest hop of `X-Forwarded-For` that is no trusted proxy. Whatever is left of it, the client wrote. */
export function forwardedClient(header: string, trusted: readonly AddressRange[]): string | undefined {
  // Some balancers append the port.
  const hops = header.split(',').map((hop) => hop.trim().replace(/^\[(.*)\](?::\d+)?$|^([\d.]+):\d+$/, '$1$2'));
  const client = hops.findLast((hop) => !inRanges(hop, trusted)) ?? hops[0];
  return client !== undefined && ipaddr.isValid(client) ? client : undefined;
}
