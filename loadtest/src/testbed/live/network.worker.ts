/** What lies between the clients and the operator in a live run: the taps, the relay and a hostile relay. */
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { startRelay } from '@tacet/relay';
import { silentLogger } from '@tacet/runtime/log';
import type { PemCertificate } from '../../rig/certificate.ts';
import { serveThread } from '../../rig/threads.ts';
import { startTap, type Tap } from '../../tap/index.ts';
import type { Network, TraceEvent } from '../model.ts';
import { seededRandom } from '../random.ts';
import { startMeddler } from './meddler.ts';
import { RelayLog } from './relay-log.ts';

interface PathsOptions extends Network {
  readonly folder: string;
  readonly certificate: PemCertificate;
  readonly gatewayUrl: string;
  readonly seed: number;
}

export class Paths {
  readonly #log = new RelayLog();
  readonly #taps = new Map<string, { tap: Tap; relay: TraceEvent[] }>();
  #path = {};

  async start(options: PathsOptions): Promise<{ relayUrl: string; meddlerUrl: string }> {
    const { folder, certificate, gatewayUrl, rttMs, loss, seed } = options;
    this.#path = { delayMs: rttMs / 2, loss, random: seededRandom(seed, 'loss') };
    const [tlsCert, tlsKey] = [join(folder, 'cert.pem'), join(folder, 'key.pem')];
    await writeFile(tlsCert, certificate.cert);
    await writeFile(tlsKey, certificate.key, { mode: 0o600 });
    // Every client comes from one address, so a limit for each address would be a limit on the crowd.
    const relay = await startRelay(
      { port: 0, gateway: gatewayUrl, tlsCert, tlsKey, clientRate: 0 },
      { logger: silentLogger },
    );
    const meddlerUrl = await startMeddler({
      gatewayUrl,
      certificate,
      random: seededRandom(seed, 'meddling'),
      onReplay: (client, size) => this.#log.note(client, size),
    });
    return { relayUrl: `${relay.url}/ohttp`, meddlerUrl };
  }

  /** Resolves to a URL that leads to `target` through a new tap. */
  async open(target: string): Promise<string> {
    const relay: TraceEvent[] = [];
    const tap = await startTap({
      ...this.#path,
      target,
      onConnection: (port) => this.#log.attribute(port, Number(new URL(target).port), relay),
    });
    this.#taps.set(tap.url, { tap, relay });
    return tap.url;
  }

  /** Closes the tap at `url`. Resolves to what it saw, and to what a relay behind it saw. */
  async close(url: string): Promise<{ link: TraceEvent[]; relay: TraceEvent[] }> {
    const { tap, relay = [] } = this.#taps.get(url) ?? {};
    this.#taps.delete(url);
    await tap?.close();
    return { link: tap?.events ?? [], relay: relay.splice(0) };
  }
}

serveThread(new Paths());
