/** Checks a deployment from outside, as a client with no account would meet it. */
import { type Finding, finding } from '@tacet/runtime/checks';
import { decodeUtf8 } from '@tacet/shared/bytes';
import { decodeCell, encodeCell, NO_BYTES } from '@tacet/shared/call';
import { periodAt, verifyDirectory } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { DirectoryKeeper } from '../destination/directory-keeper.ts';
import { Carrier } from '../lane/carrier.ts';
import { Relays } from '../lane/relay.ts';
import { type LinkOptions, openLocalLink } from '../link/index.ts';
import { type ProbeAnswer, probeCall, unbuffered } from './call.ts';

export { checkSidecar } from './sidecar.ts';

const CHECKS = ['directory', 'signature', 'cover cell', 'clock', 'runs', 'tunnel'] as const;
/** Well inside the five minutes after which a gateway refuses calls. */
const MAX_SKEW_MS = 60_000;
const CALL_MS = 20_000;

export async function probe(options: Omit<LinkOptions, 'profile'>): Promise<Finding[]> {
  const settings = { ...options, profile: 'interactive' } as const;
  const relays = new Relays(settings);
  const keeper = new DirectoryKeeper(settings, relays, { changed: () => {}, warn: () => {}, stalled: () => {} });
  const carrier = new Carrier(relays, keeper, Date.now, () => {});
  const findings = new Map<string, Finding>();
  const check = async (name: (typeof CHECKS)[number], work: () => Promise<string>): Promise<boolean> => {
    const outcome = await finding(name, work);
    findings.set(name, outcome);
    return outcome.result === 'ok';
  };
  let skipped = 'An earlier check failed.';
  try {
    let signed = '';
    const usable =
      (await check('directory', async () => {
        if (options.directory) return `Taken from ${options.directory}.`;
        ({ signed } = await relays.current.directory());
        return `The relay serves ${signed.length} bytes.`;
      })) &&
      (await check('signature', async () => {
        if (signed) verifyDirectory(signed, options.gatewayKey);
        await keeper.start();
        const { minProfile, tokens, periods } = keeper.directory;
        const ahead = periodAt(periods, Date.now()) === periods.at(-1) ? 'are not published yet' : 'are published';
        return `Signed by the key in the address${options.witnessing ? ', and cosigned by a majority of its witnesses' : ''}. Profile ${minProfile} or stronger, tokens ${tokens}. The next keys ${ahead}.`;
      })) &&
      (await check('cover cell', () => coverCell(relays, keeper)));
    if (usable && keeper.directory.hub) skipped = 'This is a hub. Give it as --via to try a gateway behind it.';
    else if (usable) {
      await check('clock', async () => clock(await probeCall(carrier, keeper, 'cell')));
      if (keeper.directory.minProfile === 'cover') skipped = 'The gateway requires cover, which uses only cells.';
      else {
        await check('runs', () => unbuffered(() => probeCall(carrier, keeper, 'run')));
        await check('tunnel', () => unbuffered(() => probeCall(carrier, keeper, 'tunnel')));
      }
    }
  } finally {
    keeper.close();
    await relays.destroy();
  }
  return CHECKS.map((name) => findings.get(name) ?? { check: name, result: 'skipped', detail: skipped });
}

/** Probes a hub, and then makes the `Probe` call to the gateway with this key through it. */
export async function probeThroughHub(
  hub: Omit<LinkOptions, 'profile'>,
  gatewayKey: string,
  witnessing?: LinkOptions['witnessing'],
): Promise<Finding[]> {
  const outer = (await probe(hub)).slice(0, CHECKS.indexOf('cover cell') + 1);
  if (outer.some(({ result }) => result !== 'ok')) {
    return [...outer, { check: 'gateway', result: 'skipped', detail: 'An earlier check failed.' }];
  }
  const inner = await finding('gateway', async () => {
    const lane = await openLocalLink({ ...hub, hub: true, profile: 'cover' });
    try {
      const link = await lane.through(gatewayKey, witnessing);
      const sentAt = Date.now();
      const signal = AbortSignal.timeout(CALL_MS);
      const reply = await link.call({ agent: '', operation: 'Probe', method: 'GET', path: '/probe', signal });
      let text = '';
      const arrivals: number[] = [];
      for await (const bytes of reply.body) {
        arrivals.push(Date.now());
        text += decodeUtf8(bytes);
      }
      const answered = `It answers through the hub, with tokens ${link.directory.tokens}.`;
      return `${answered} ${clock({ sentAt, arrivals, gatewayTime: Number.parseInt(text, 10) })}`;
    } finally {
      await lane.destroy();
    }
  });
  return [...outer, inner];
}

async function coverCell(relays: Relays, keeper: DirectoryKeeper): Promise<string> {
  const { key, cell } = keeper.at(Date.now());
  const sealed = key.seal(encodeCell('up', NO_BYTES, cell.up - key.requestOverhead));
  const sentAt = performance.now();
  const reply = await new Promise<Uint8Array | TacetError>((resolve) => relays.current.cell(sealed.bytes, resolve));
  if (reply instanceof TacetError) throw reply;
  decodeCell('down', sealed.open(reply));
  if (reply.length !== cell.down)
    throw new Error(`The reply has ${reply.length} bytes, and the directory says ${cell.down}.`);
  return `${cell.up} bytes up and ${cell.down} down in ${Math.round(performance.now() - sentAt)} ms, at a tick of ${cell.tickMs} ms.`;
}

/** The gateway read its clock between the first frame's leaving and the reply's end, which bounds the difference. */
function clock({ sentAt, arrivals, gatewayTime }: ProbeAnswer): string {
  const skewMs = Math.max(0, sentAt - gatewayTime, gatewayTime - (arrivals[0] ?? sentAt));
  const detail =
    skewMs < 1000 ? 'agree to within a second or a round trip' : `differ by ${Math.round(skewMs / 1000)} s`;
  if (skewMs > MAX_SKEW_MS)
    throw new Error(`This machine's clock and the gateway's ${detail}. At 300 s calls are refused.`);
  return `This machine's clock and the gateway's ${detail}.`;
}
