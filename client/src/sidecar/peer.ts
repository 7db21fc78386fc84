/** Which user is at the other end of a TCP connection, as Linux's tables of sockets tell it (proc_net(5)). */
import { readFile } from 'node:fs/promises';
import type { AddressInfo, Socket } from 'node:net';
import { endianness } from 'node:os';
import ipaddr from 'ipaddr.js';

type End = Pick<AddressInfo, 'address' | 'port'>;

/** The kernel writes a table piece by piece, and may skip a row while other sockets come and go. */
const READINGS = 3;

/** An end as the tables write it. An IPv4 one has two spellings, since an IPv6 socket may hold it, as Java's do. */
function spellings({ address, port }: End): string[] {
  const ip = ipaddr.process(address);
  return (ip instanceof ipaddr.IPv4 ? [ip, ip.toIPv4MappedAddress()] : [ip]).map((each) => {
    const words = Buffer.from(each.toByteArray());
    if (endianness() === 'LE') words.swap32();
    return `${words.toString('hex')}:${port.toString(16).padStart(4, '0')}`.toUpperCase();
  });
}

/** The uid of the open socket at `local` that is connected to `remote`, or that listens there if none is given. */
export function ownerIn(tables: string, local: End, remote?: End): number | undefined {
  const far = remote ? spellings(remote).join('|') : '0+:0000';
  const rows = new RegExp(`: (?:${spellings(local).join('|')}) (?:${far})(?: +\\S+){4} +(\\d+) +\\S+ +(\\d+)`, 'g');
  // A socket that its program has closed has no inode, and shows uid 0 whoever made it.
  const open = [...tables.matchAll(rows)].find(([, , inode]) => inode !== '0');
  return open && Number(open[1]);
}

const textAt = (path: string): Promise<string> => readFile(path, 'latin1').catch(() => '');

let lastReading: Promise<unknown> = Promise.resolve();
let nextReading: Promise<string> | undefined;

/** The tables as they are after this call. Connections that wait together share one reading. */
function readTables(): Promise<string> {
  nextReading ??= lastReading.then(async () => {
    lastReading = nextReading as Promise<string>;
    nextReading = undefined;
    return (await Promise.all([textAt('/proc/net/tcp'), textAt('/proc/net/tcp6')])).join('');
  });
  return nextReading;
}

async function isOurs(local: End, remote?: End): Promise<boolean> {
  for (let reading = 0; reading < READINGS; reading++) {
    const owner = ownerIn(await readTables(), local, remote);
    if (owner !== undefined) return owner === process.geteuid?.();
  }
  return false;
}

/** Whether this system can tell the users of a listener's peers apart. */
export async function tellsUsers(listener: End): Promise<boolean> {
  if (!(await isOurs(listener))) return false;
  // In a user namespace, all users from outside it appear under the overflow uid (user_namespaces(7)).
  const [overflow, mapped] = await Promise.all([textAt('/proc/sys/kernel/overflowuid'), textAt('/proc/self/uid_map')]);
  return process.geteuid?.() !== Number(overflow || 65534) || mapped.includes('4294967295');
}

const verdicts = new WeakMap<Socket, Promise<boolean>>();

/** Whether the peer is a program of this process's user, on this machine. */
export async function isOwnUser(socket: Socket): Promise<boolean> {
  const { remoteAddress, remotePort, localAddress, localPort } = socket;
  if (!remoteAddress || !remotePort || !localAddress || !localPort) return false;
  const verdict =
    verdicts.get(socket) ??
    isOurs({ address: remoteAddress, port: remotePort }, { address: localAddress, port: localPort });
  verdicts.set(socket, verdict);
  return verdict;
}
