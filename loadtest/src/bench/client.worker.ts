/** One idle client under `cover`, as a process of its own. Its arguments are an address and cells per tick. */
import { openLink } from '@tacet/client/link';
import { parseAddress } from '@tacet/shared/directory';

const [address = '', rate] = process.argv.slice(2);
const { relay, gatewayKey } = parseAddress(address);
const link = await openLink({ relays: [relay], gatewayKey, profile: 'cover', rate: Number(rate) });
console.log('covered');
await link.closed;
