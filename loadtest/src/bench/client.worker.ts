/** Idle clients under `cover`, as a process of their own. Its arguments are an address and how many. */
import { openLink, openLocalLink } from '@tacet/client/link';
import { parseAddress } from '@tacet/shared/directory';

const [address = '', count] = process.argv.slice(2);
const { relay, gatewayKey } = parseAddress(address);
// One client is run as users run it, with its own thread. A crowd shares this one.
const open = count === '1' ? openLink : openLocalLink;
const links = await Promise.all(
  Array.from({ length: Number(count) }, () => open({ relays: [relay], gatewayKey, profile: 'cover' })),
);
console.log('covered');
await Promise.all(links.map(({ closed }) => closed));
