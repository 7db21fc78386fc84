import { CellEngine, emptyStats } from '@tacet/gateway/edge';
import {
  CALL_ID_BYTES,
  ClientCall,
  decodeCell,
  decodeReplyFrame,
  encodeCell,
  encodeFrame,
  type Flight,
  paddedBurst,
  RUN_CHUNK_BYTES,
} from '@tacet/shared/call';
import type { CellShape } from '@tacet/shared/directory';
import type { OpenedRequest } from '@tacet/shared/ohttp';
import { Pacer, replyDelay } from '@tacet/shared/pacing';
import { type Call, LEAD_IN_MS, MEDDLING, type Workflow } from '../model.ts';
import { type Random, seededRandom } from '../random.ts';
import { ScriptedCalls } from './calls.ts';
import { SimulatedHub } from './hub.ts';
import { codingBytes, compressedBytes, OVERHEAD, REFRESH_MS } from './overheads.ts';
import type { World } from './world.ts';

const RUN_CHUNK_ON_WIRE = RUN_CHUNK_BYTES + OVERHEAD.ohttp.chunk;

/** Encryption changes no size or instant, so a simulated cell is its plaintext behind a header that numbers it. */
function seal(number: number, frame: Uint8Array, bytes: number): Uint8Array {
  const header = Buffer.allocUnsafe(OVERHEAD.ohttp.up).fill(0);
  for (const at of [0, 4]) header.writeUInt32BE(number + 1, at);
  return Buffer.concat([header, encodeCell('up', frame, bytes - header.length)]);
}

function open(request: Uint8Array): OpenedRequest {
  const { up, down } = OVERHEAD.ohttp;
  return { enc: request, plaintext: request.subarray(up), responseOverhead: down, respond: (plaintext) => plaintext };
}

export interface PacedOptions {
  readonly profile: 'interactive' | 'cover';
  readonly cell: CellShape;
  readonly epochMs: number;
  /** Cells in each tick. */
  readonly rate?: number | undefined;
  /** The lane goes to a hub, whose cells wrap `cell`. Runs do not cross it. */
  readonly hub?: boolean | undefined;
  /** The relay drops, delays and replays cells. */
  readonly meddle?: boolean | undefined;
  /** A deliberate leak, which the observers have to catch. */
  readonly fault?: 'early replies' | 'stops with the work' | undefined;
}

/** The production pacer, `ClientCall` and cell engine, with virtual time in place of timers and sockets. */
export class PacedClient {
  readonly #world: World;
  readonly #options: PacedOptions;
  readonly #calls: ScriptedCalls;
  readonly #engine: CellEngine;
  readonly #pacer: Pacer;
  readonly #hub: SimulatedHub | undefined;
  #wakeAt: number | undefined;
  #exchanges = 0;
  #opened = 0;
  #halted = false;

  constructor(world: World, options: PacedOptions) {
    const { profile, cell, epochMs, rate } = options;
    const shapeAt = (): CellShape => cell;
    const schedule = seededRandom(world.random());
    this.#world = world;
    this.#options = options;
    const calls = new ScriptedCalls(world);
    this.#calls = calls;
    this.#engine = new CellEngine({
      clock: world.clock,
      random: world.random,
      minProfile: 'interactive',
      stats: emptyStats(),
      keyOf: () => ({ cell, key: { open } }),
      sheds: () => false,
      askHeld: (frame, answer) => calls.ask(frame, answer),
    });
    this.#hub = options.hub ? new SimulatedHub(world, cell, epochMs) : undefined;
    const sleeps = profile === 'interactive';
    const runsAllowed = (): boolean => !options.hub;
    this.#pacer = new Pacer({ now: world.clock.now(), shapeAt, epochMs, rate, schedule, sleeps, runsAllowed });
  }

  start(workflow: Workflow): void {
    const { clock, random } = this.#world;
    const close = (): void => {
      this.#halted = this.#options.fault === 'stops with the work';
      this.#pacer.close(clock.now());
    };
    const bulk = this.#options.profile === 'interactive' || workflow.bulk === true;
    const leadIn = LEAD_IN_MS + random() * this.#options.cell.tickMs;
    clock.after(leadIn, () => this.#world.work(workflow, (call, onEnd) => this.#open(call, bulk, onEnd), close));
    this.#refreshLater(seededRandom(random()));
    this.#schedule();
  }

  #refreshLater(random: Random): void {
    const { clock, wire } = this.#world;
    const { up, down } = OVERHEAD.refresh;
    clock.after((1 + random()) * REFRESH_MS, () => {
      if (this.#halted || this.#pacer.stopped) return;
      if (!this.#pacer.asleep) wire.request(up, (exchange) => exchange.respond(down, true));
      this.#refreshLater(random);
    });
  }

  #open(script: Call, bulk: boolean, onEnd: () => void): void {
    const head = OVERHEAD.innerHead.up + OVERHEAD.coding.accept + codingBytes(script);
    const id = Buffer.alloc(CALL_ID_BYTES);
    id.writeUInt32BE(this.#opened++);
    const streams = script.replies.length > 1;
    const call = new ClientCall({
      id,
      agent: 'agent-00',
      operation: streams ? 'SendStreamingMessage' : 'SendMessage',
      expect: streams ? 'stream' : 'reply',
      credential: new Uint8Array(OVERHEAD.token),
      request: new Uint8Array(head + compressedBytes(script)),
      bulk,
    });
    call.onProgress = () => {
      call.read();
      if (!call.outcome) return;
      call.onProgress = () => {};
      onEnd();
    };
    this.#calls.expect(id, script);
    this.#pacer.add(call);
    this.#schedule();
  }

  #schedule(): void {
    const { clock } = this.#world;
    const at = this.#pacer.nextAt(clock.now());
    if (at === undefined || (this.#wakeAt !== undefined && this.#wakeAt <= at)) return;
    this.#wakeAt = at;
    clock.at(at, () => {
      if (this.#wakeAt !== at || this.#halted) return;
      this.#wakeAt = undefined;
      for (const emission of this.#pacer.fire(clock.now())) {
        if (emission.carrier === 'cell') this.#sendCell(emission.flight);
        else this.#sendRun(emission.flight);
      }
      this.#schedule();
    });
  }

  #sendCell(flight: Flight | undefined): void {
    const world = this.#world;
    const { clock } = world;
    const { cell, meddle, fault } = this.#options;
    const id = this.#exchanges++;
    const frame = encodeFrame(flight?.frames[0]);
    const sealed = seal(id, frame, cell.up);
    const ended = (): void => {
      flight?.end(clock.now());
      this.#schedule();
    };
    const { up, down } = this.#hub?.cell ?? cell;
    const atGateway = (answer: (bytes: Uint8Array) => void): void =>
      void this.#engine.serve(sealed, ({ body }) => answer(decodeCell('down', body)));
    const pastRelay: typeof atGateway = (answer) =>
      this.#hub ? this.#hub.serve(flight && atGateway, answer) : atGateway(answer);
    world.wire.cell(up, (respond) => {
      world.atRelay(id, 'up', up);
      const answer = (bytes: Uint8Array): void => {
        const reply = decodeReplyFrame(bytes);
        world.atRelay(id, 'down', down);
        respond(down, () => {
          if (reply) flight?.deliver(reply, clock.now());
          ended();
        });
      };
      const forward = (): void => {
        if (flight && fault === 'early replies') {
          // The engine has no way to do this, so the frame goes round it.
          this.#calls.ask({ frame, cell, until: clock.now() + replyDelay(cell.tickMs, world.random) }, answer, true);
        } else pastRelay(answer);
      };
      const replay = (): void => {
        const copy = this.#exchanges++;
        world.atRelay(copy, 'up', up);
        pastRelay(() => world.atRelay(copy, 'down', down));
      };
      const happens = (share: number): boolean => meddle === true && world.random() < share;
      if (happens(MEDDLING.drop)) respond(0, ended);
      else clock.after(happens(MEDDLING.delay) ? MEDDLING.delayMs : 0, forward);
      if (happens(MEDDLING.replay)) clock.after(MEDDLING.delayMs, replay);
    });
  }

  #sendRun(flight: Flight): void {
    const world = this.#world;
    const id = this.#exchanges++;
    const requestBytes = OVERHEAD.ohttp.up + paddedBurst(flight.frames.length) * RUN_CHUNK_ON_WIRE;
    world.wire.request(OVERHEAD.relayHead.up + requestBytes, (exchange) => {
      world.atRelay(id, 'up', requestBytes);
      let head: number = OVERHEAD.relayHead.down + OVERHEAD.ohttp.down;
      this.#calls.run(flight.frames, (frames, chunks, last) => {
        world.atRelay(id, 'down', chunks * RUN_CHUNK_ON_WIRE);
        exchange.respond(head + OVERHEAD.httpChunk + chunks * RUN_CHUNK_ON_WIRE, last, () => {
          for (const frame of frames) flight.deliver(frame, world.clock.now());
          if (last) flight.end(world.clock.now());
          this.#schedule();
        });
        head = 0;
      });
    });
  }
}
