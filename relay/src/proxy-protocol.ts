/** HAProxy's PROXY protocol, versions 1 and 2, by which a balancer that passes TCP on names the client. */
import { isIP, type Socket } from 'node:net';

const V1 = Buffer.from('PROXY ');
const V1_MAX_BYTES = 107;
const V1_LINE = /^PROXY TCP([46]) (\S+) (\S+) (0|[1-9]\d{0,4}) (0|[1-9]\d{0,4})$/;
const V2 = Buffer.from('\r\n\r\n\0\r\nQUIT\n');
const V2_FIXED_BYTES = 16;
/** The format allows 64 KiB of extensions. Balancers send some hundred bytes. */
const V2_MAX_BYTES = 4096;
const V2_COMMANDS = { local: 0x20, proxy: 0x21 };
/** By the byte of family and transport, for TCP over IPv4 and IPv6. */
const V2_ADDRESS_BYTES = new Map([
  [0x11, 4],
  [0x21, 16],
]);

export interface ProxyHeader {
  readonly length: number;
  /** Unset for the balancer's own connection, such as a health check, and for a client that has no IP address. */
  readonly source: string | undefined;
}

/** Reads the header at the start of a connection's bytes. */
export function parseProxyHeader(bytes: Buffer): ProxyHeader | 'short' | 'bad' {
  const starts = (mark: Buffer): boolean => mark.subarray(0, bytes.length).equals(bytes.subarray(0, mark.length));
  if (starts(V1)) return parseText(bytes);
  return starts(V2) ? parseBinary(bytes) : 'bad';
}

function parseText(bytes: Buffer): ProxyHeader | 'short' | 'bad' {
  const end = bytes.subarray(0, V1_MAX_BYTES).indexOf('\r\n');
  if (end < 0) return bytes.length < V1_MAX_BYTES ? 'short' : 'bad';
  const [line, length] = [bytes.toString('latin1', 0, end), end + 2];
  if (/^PROXY UNKNOWN( |$)/.test(line)) return { length, source: undefined };
  const [, family, source = '', destination = '', ...ports] = V1_LINE.exec(line) ?? [];
  const valid = [source, destination].every((address) => isIP(address) === Number(family));
  return valid && ports.every((port) => Number(port) < 65_536) ? { length, source } : 'bad';
}

function parseBinary(bytes: Buffer): ProxyHeader | 'short' | 'bad' {
  if (bytes.length < V2_FIXED_BYTES) return 'short';
  const [command, family, length] = [bytes.readUInt8(12), bytes.readUInt8(13), V2_FIXED_BYTES + bytes.readUInt16BE(14)];
  if (!Object.values(V2_COMMANDS).includes(command) || length > V2_MAX_BYTES) return 'bad';
  if (command === V2_COMMANDS.proxy && (family >> 4 > 3 || (family & 15) > 2)) return 'bad';
  if (bytes.length < length) return 'short';
  const size = command === V2_COMMANDS.proxy ? V2_ADDRESS_BYTES.get(family) : undefined;
  if (size === undefined) return { length, source: undefined };
  // Two addresses and two ports.
  if (length < V2_FIXED_BYTES + 2 * size + 4) return 'bad';
  const address = bytes.subarray(V2_FIXED_BYTES, V2_FIXED_BYTES + size);
  return { length, source: size === 4 ? address.join('.') : address.toString('hex').replace(/(.{4})(?!$)/g, '$1:') };
}

/** Takes the header off a new connection, and leaves it paused with the rest unread. Without one in time, closes it. */
export function readProxyHeader(
  socket: Socket,
  timeoutMs: number,
  then: (header: ProxyHeader) => void,
  onBad: () => void,
): void {
  let bytes: Buffer = Buffer.alloc(0);
  const close = (): void => void socket.destroy();
  const deadline = setTimeout(close, timeoutMs);
  const read = (part: Buffer): void => {
    bytes = Buffer.concat([bytes, part]);
    const header = parseProxyHeader(bytes);
    if (header === 'bad') {
      close();
      onBad();
    }
    if (typeof header === 'string') return;
    clearTimeout(deadline);
    socket.pause().off('data', read).off('end', close);
    socket.unshift(bytes.subarray(header.length));
    then(header);
  };
  socket.on('data', read).on('end', close).on('error', close);
  socket.once('close', () => clearTimeout(deadline));
}
