import { concat } from '@tacet/shared/bytes';
import {
  decodeCell,
  decodeReplyFrame,
  decodeRunChunk,
  encodeCell,
  encodeFrame,
  encodeRunChunk,
  type Flight,
  paddedBurst,
  RUN_END,
} from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import type { ClientKey } from '@tacet/shared/ohttp';
import type { Emission } from '@tacet/shared/pacing';
import type { CellContent, LaneKeys } from './cells.ts';
import type { GatewayKeys, HubCells } from './hub.ts';
import { explainError } from './outer-errors.ts';
import type { RelayClient, Relays } from './relay.ts';
import { Silence } from './silence.ts';

/** Turns what a pacer emits into sealed exchanges with the relay, and their replies back into frames. */
export class Carrier {
  cellsSent = 0;
  cellsLost = 0;
  readonly silence = new Silence();
  /** Set when the relay says that it will not pass chunked messages on. */
  runsRefused = false;
  readonly #relays: Relays;
  readonly #keys: LaneKeys;
  readonly #now: () => number;
  readonly #onReply: () => void;
  readonly #hub: HubCells | undefined;
  #cellsOut = 0;
  readonly #runs = new Set<AbortController>();

  constructor(relays: Relays, keys: LaneKeys, now: () => number, onReply: () => void, hub?: HubCells) {
    this.#hub = hub;
    this.#relays = relays;
    this.#keys = keys;
    this.#now = now;
    this.#onReply = onReply;
  }

  /** Whether every cell has been answered or given up. */
  get idle(): boolean {
    return this.#cellsOut === 0;
  }

  /** Does the work that depends on the frame now. The function returned sends, at a cost that does not. */
  prepare(emission: Emission<GatewayKeys>, at: number): () => void {
    const { key, cell } = this.#keys.at(at);
    if (emission.carrier !== 'cell') return () => void this.#run(key, emission.flight, emission.carrier);
    const content = this.#contentOf(emission.flight, emission.keys, at);
    const sealed = key.seal(encodeCell('up', content.bytes, cell.up - key.requestOverhead));
    return () => {
      const relay = this.#relays.current;
      this.cellsSent++;
      this.#cellsOut++;
      relay.cell(sealed.bytes, (response) => {
        this.#cellsOut--;
        let fault: TacetError | undefined;
        try {
          if (response instanceof TacetError) throw response;
          // Opened even for cover, so that a relay that tampers with a reply sees the same reaction either way.
          content.deliver(decodeCell('down', sealed.open(response)));
        } catch (error) {
          fault = explainError(relay.url.href, error);
          this.cellsLost++;
        }
        this.silence.report(fault, this.#now());
        this.#finish(relay, key, content.end, fault);
      });
    };
  }

  cutRuns(): void {
    for (const run of this.#runs) run.abort();
  }

  #contentOf(flight: Flight | undefined, keys: GatewayKeys | undefined, at: number): CellContent {
    if (this.#hub && flight && keys) return this.#hub.wrap(flight, keys, this.#keys, at);
    if (this.#hub && !flight) return this.#hub.spare(this.#keys.mayCall(at));
    return {
      bytes: encodeFrame(flight?.frames[0]),
      deliver: (bytes) => {
        const reply = decodeReplyFrame(bytes);
        if (reply) flight?.deliver(reply, this.#now());
      },
      end: (fault) => flight?.end(this.#now(), fault),
    };
  }

  async #run(key: ClientKey, flight: Flight, carrier: 'run' | 'tunnel'): Promise<void> {
    const relay = this.#relays.current;
    const sealer = key.sealChunked();
    const chunks = Array.from({ length: paddedBurst(flight.frames.length) }, (_, index) =>
      sealer.seal(encodeRunChunk('up', encodeFrame(flight.frames[index]), index === 0)),
    );
    const body = concat([sealer.header, ...chunks, sealer.final(RUN_END)]);
    const opener = sealer.response();
    const cut = new AbortController();
    this.#runs.add(cut);
    let fault: TacetError | undefined;
    let count = 0;
    try {
      for await (const bytes of relay[carrier](body, cut.signal)) {
        for (const chunk of opener.push(bytes)) {
          const reply = decodeReplyFrame(decodeRunChunk('down', chunk, count++ === 0));
          if (reply) flight.deliver(reply, this.#now());
        }
      }
      opener.end();
    } catch (error) {
      fault = explainError(relay.url.href, error);
    }
    this.#runs.delete(cut);
    if (fault?.code === 'RUNS_REFUSED') this.runsRefused = true;
    this.#finish(relay, key, () => flight.end(this.#now(), fault), fault);
  }

  #finish(relay: RelayClient, key: ClientKey, end: CellContent['end'], fault: TacetError | undefined): void {
    this.#keys.report(key, fault);
    this.#relays.report(relay, fault);
    end(fault);
    this.#onReply();
  }
}
