import { existsSync } from 'node:fs';
import type { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Remote } from '@tacet/runtime/threads';
import { outcomeUnknown } from '@tacet/shared/call';
import { messageOf } from '@tacet/shared/errors';
import { EPOCH_MS, secureRandom } from '@tacet/shared/pacing';
import { linkClosed } from '../destination/destination.ts';
import { type CallRequest, type Link, openLink } from '../link/index.ts';
import type { Wallet } from '../tokens/index.ts';
import { type BackgroundStatus, type LaneEvents, type LaneRequests, type LaneSettings, rpcOver } from './socket.ts';

/** A draw comes this many epochs after the process started, or after its last time for one. */
const DRAW_AFTER = { least: 10, most: 60 };
const DRAW_TRIES = 3;
/** Among more lanes than this, none stays on for a draw. A script that gave each command a new data folder would fill the memory. */
const MAX_STAYING = 16;
/** A link is closed this long before its epoch ends. Were the timer later than that, the lane would run one epoch more. */
const CLOSE_AHEAD_MS = 250;
/** How long the process waits for the command that started it. */
const FIRST_JOIN_MS = 10_000;
const WATCH_MS = 500;
const MAX_WARNINGS = 16;

/** One link, from its opening to the end of its last epoch. */
interface Waking {
  readonly link: Promise<Link>;
  /** Commands, and a draw. The link closes at the end of an epoch at which there are none. */
  users: number;
  /** Those given as the link opened. Each later command hears them too, as if it had opened the link. */
  readonly warnings: string[];
  /** If the link is to a hub: the links to the gateways behind it, by their keys and witnesses. */
  readonly behind: Map<string, Promise<Link>>;
}

type Behind = NonNullable<LaneSettings['behind']>;

interface LaneKeeperOptions {
  /** Whether commands can still find this process. */
  reachable(): boolean;
  /** How many lanes this user has running, with this one. */
  lanes(): Promise<number>;
  /** Called when there is nothing left to stay for. */
  end(): void;
}

/** Decides how long a background lane lives: it lends commands one link, ends that with an epoch, and stays for a due draw. */
export class LaneKeeper {
  readonly #options: LaneKeeperOptions;
  readonly #commands = new Map<Socket, Remote<LaneEvents>>();
  /** The current waking, and any that are running out their last epoch. */
  readonly #wakings = new Set<Waking>();
  #current: Waking | undefined;
  #settings: LaneSettings | undefined;
  #last: Link | undefined;
  /** Behind a hub: the last gateway that wanted tokens, which is the one that the account is for. */
  #paid: { readonly gatewayKey: string; readonly witnessing?: Behind['witnessing']; readonly link: Link } | undefined;
  #unheard: string[] = [];
  #drawTimer: NodeJS.Timeout | undefined;
  #drawAt = 0;
  #drawsLeft = 0;
  #drawDue = false;
  /** Whether it has drawn since the last command joined. Short voucher periods would otherwise keep it for ever. */
  #drew = false;

  constructor(options: LaneKeeperOptions) {
    this.#options = options;
  }

  /** Starts looking out for the end. */
  watch(): void {
    const since = performance.now();
    setInterval(() => {
      if (this.#settings || performance.now() - since > FIRST_JOIN_MS) this.#endIfDone();
    }, WATCH_MS);
  }

  serve(socket: Socket): void {
    const calls = new Map<number, { readonly aborter: AbortController; body?: AsyncIterator<Uint8Array> }>();
    let waking: Waking | undefined;
    let joined: Promise<Link> | undefined;
    const link = (): Promise<Link> => joined ?? Promise.reject(linkClosed());
    const abort = async (handle: number): Promise<void> => {
      const call = calls.get(handle);
      calls.delete(handle);
      call?.aborter.abort();
      await call?.body?.return?.().catch(() => {});
    };
    const requests: LaneRequests = {
      describe: () => this.#describe(),
      stop: (now) => this.stop(now),
      join: async (settings) => {
        if (socket.destroyed) throw linkClosed();
        this.#settings ??= settings;
        this.#drew = false;
        if (!this.#drawTimer) this.#planDraw(DRAW_TRIES);
        waking ??= this.#use();
        for (const message of [...waking.warnings, ...this.#unheard.splice(0)]) tell(command.warning(message));
        this.#commands.set(socket, command);
        joined ??= this.#linkOf(waking, settings.behind);
        const { profile, directory, closed, onDirectory } = await joined;
        socket.on(
          'close',
          onDirectory((next) => tell(command.directory(next))),
        );
        // A turn later, so that its calls' own errors go first.
        void closed.then(() => setTimeout(() => socket.end()));
        return { profile, directory };
      },
      async call(handle, request): ReturnType<LaneRequests['call']> {
        if (socket.destroyed) throw linkClosed();
        const aborter = new AbortController();
        calls.set(handle, { aborter });
        const onProgress: CallRequest['onProgress'] = (progress) => tell(command.progress(handle, progress));
        const { body, ...head } = await (await link()).call({ ...request, onProgress, signal: aborter.signal });
        if (calls.has(handle)) calls.set(handle, { aborter, body: body[Symbol.asyncIterator]() });
        return head;
      },
      async read(handle): ReturnType<LaneRequests['read']> {
        const body = calls.get(handle)?.body;
        if (!body) throw outcomeUnknown('The call was aborted.');
        return (await body.next()).value;
      },
      abort,
      wake: async () => (await link()).wake(),
      status: async () => (await link()).status(),
    };
    const command = rpcOver<LaneEvents>(socket, requests);
    socket.on('close', () => {
      for (const handle of calls.keys()) void abort(handle);
      this.#commands.delete(socket);
      if (!waking) return;
      waking.users--;
      this.#endIfDone();
    });
  }

  /** Fails the open calls and gives up the draw. Unless `now`, cover goes on to the end of the epoch. */
  async stop(now: boolean): Promise<void> {
    clearTimeout(this.#drawTimer);
    [this.#current, this.#drawTimer, this.#drawsLeft] = [undefined, undefined, 0];
    const ends = [...this.#wakings].map(async (waking) => {
      const link = await waking.link.catch(() => undefined);
      await (now ? link?.destroy() : link?.close());
      this.#wakings.delete(waking);
    });
    await Promise.allSettled(ends);
    this.#endIfDone();
  }

  async #describe(): Promise<BackgroundStatus | undefined> {
    if (!this.#settings) return undefined;
    const { data, gatewayKey, relays, profile } = this.#settings.link;
    const lane = this.#wakings.size > 0 ? await this.#last?.status() : undefined;
    return {
      pid: process.pid,
      data,
      gatewayKey,
      relay: relays[0] ?? '',
      profile: this.#last?.profile ?? profile,
      commands: this.#commands.size,
      openCalls: lane?.openCalls ?? 0,
      transfers: lane?.transfers,
      epochEndsAt: lane?.epochEndsAt,
      drawAt: this.#staysToDraw ? this.#drawAt : undefined,
      warnings: this.#unheard,
    };
  }

  /** Counts one more user of the link, which is opened if none takes calls. */
  #use(): Waking {
    // A gateway that has come to require cover refuses a link that began without.
    const outdated = this.#last?.directory.minProfile === 'cover' && this.#last.profile !== 'cover';
    if (!this.#current || outdated) {
      this.#last = undefined;
      this.#current = this.#wake();
    }
    this.#current.users++;
    return this.#current;
  }

  #wake(): Waking {
    let opened = false;
    const onWarning = (message: string): void => {
      if (!opened) waking.warnings.push(message);
      this.#warn(message);
    };
    const link = openLink({ ...(this.#settings as LaneSettings).link, onWarning });
    const waking: Waking = { link, users: 0, warnings: [], behind: new Map() };
    this.#wakings.add(waking);
    void link
      .then((open) => {
        opened = true;
        return this.#run(waking, open);
      })
      .catch(() => {})
      .then(() => {
        this.#retire(waking);
        this.#wakings.delete(waking);
        this.#endIfDone();
      });
    return waking;
  }

  /** The waking's own link, or the one through it to the gateway with this key. */
  async #linkOf(waking: Waking, behind: Behind | undefined): Promise<Link> {
    const own = await waking.link;
    if (!behind) return own;
    const { gatewayKey, witnessing } = behind;
    const name = JSON.stringify([gatewayKey, witnessing]);
    const opening = waking.behind.get(name) ?? own.through(gatewayKey, witnessing);
    waking.behind.set(name, opening);
    const link = await opening.catch((error: unknown) => {
      waking.behind.delete(name);
      throw error;
    });
    if (link.directory.tokens === 'required') this.#paid = { gatewayKey, witnessing, link };
    return link;
  }

  async #run(waking: Waking, link: Link): Promise<void> {
    this.#last = link;
    void this.#closeWhenUnused(waking, link);
    await link.closed;
    this.#retire(waking);
    this.#drawDue = await this.#shouldStay(link).catch(() => false);
  }

  async #shouldStay(link: Link): Promise<boolean> {
    if (this.#drew || !(await this.#withWallet(link, (wallet) => wallet.drawIsDue()))) return false;
    return (await this.#options.lanes()) <= MAX_STAYING;
  }

  /** A closing link takes no calls, so it is closed as late as can be: once it sleeps, or just before its epoch ends. */
  async #closeWhenUnused(waking: Waking, link: Link): Promise<void> {
    const aheadMs = Math.min(CLOSE_AHEAD_MS, this.#epochMs / 4);
    while (this.#wakings.has(waking)) {
      const { asleep, epochEndsAt = 0 } = await link.status();
      const leftMs = link.profile === 'cover' ? epochEndsAt - aheadMs - Date.now() : Number.POSITIVE_INFINITY;
      if (waking.users === 0 && (asleep || leftMs <= 0)) {
        this.#retire(waking);
        return link.close();
      }
      await sleep(leftMs > 0 ? Math.min(leftMs, WATCH_MS) : aheadMs / 4);
    }
  }

  #retire(waking: Waking): void {
    if (this.#current === waking) this.#current = undefined;
  }

  /** The time is picked before it is known whether a draw will be due, and no later call moves it. */
  #planDraw(tries: number): void {
    const { least, most } = DRAW_AFTER;
    const waitMs = Math.min(2 ** 31 - 1, (least + secureRandom() * (most - least)) * this.#epochMs);
    [this.#drawAt, this.#drawsLeft] = [Math.round(Date.now() + waitMs), tries];
    // A timer stands still while the machine sleeps, so the draw does not fall on the moment that its user returns.
    const timer = setTimeout(async () => {
      const left = await this.#draw().then(
        () => DRAW_TRIES,
        (error) => {
          this.#warn(`Could not get tokens ahead of need: ${messageOf(error)}`);
          return tries - 1;
        },
      );
      if (this.#drawTimer === timer) this.#planDraw(left);
    }, waitMs);
    this.#drawTimer = timer;
  }

  async #draw(): Promise<void> {
    const last = this.#last;
    if (last && !(await this.#withWallet(last, (wallet) => wallet.drawIsDue()))) {
      this.#drawDue = false;
      return;
    }
    if (!this.#drawTimer || (!last && !this.#drawDue)) return;
    const waking = this.#use();
    try {
      const link = await this.#linkOf(waking, this.#paid);
      await link.wake();
      await this.#withWallet(link, (wallet) => wallet.drawAhead());
      this.#drew = true;
    } finally {
      waking.users--;
    }
  }

  /** Nothing without an account, or for a wallet that has been deleted or was never stocked. */
  async #withWallet<T>(own: Link, work: (wallet: Wallet) => Promise<T>): Promise<T | undefined> {
    const { link: options, wallet: settings } = this.#settings as LaneSettings;
    const { data } = options;
    const { link, gatewayKey } = this.#paid ?? { link: own, gatewayKey: options.gatewayKey };
    if (!settings.account || link.directory.tokens === 'off' || this.#drawsLeft <= 0) return undefined;
    const { listWallets, openWallet } = await import('../tokens/index.ts');
    if (!(await listWallets(data)).includes(gatewayKey)) return undefined;
    const onWarning = (message: string): void => this.#warn(message);
    const wallet = await openWallet(link, { ...settings, data, gatewayKey, oneShot: true, onWarning });
    return work(wallet).finally(() => wallet.close());
  }

  /** To the commands that are using the lane, or else to the next one. */
  #warn(message: string): void {
    for (const command of this.#commands.values()) tell(command.warning(message));
    if (this.#commands.size === 0) this.#unheard = [...new Set([...this.#unheard, message])].slice(-MAX_WARNINGS);
  }

  #endIfDone(): void {
    const done = (): boolean => this.#wakings.size === 0 && this.#commands.size === 0 && !this.#staysToDraw;
    // Later, so that the last answer is sent.
    if (done()) setTimeout(() => done() && this.#options.end(), 5);
  }

  get #staysToDraw(): boolean {
    return (
      this.#drawDue && this.#drawsLeft > 0 && existsSync(this.#settings?.link.data ?? '') && this.#options.reachable()
    );
  }

  get #epochMs(): number {
    return this.#settings?.link.epochMs ?? EPOCH_MS;
  }
}

/** A command that has gone needs no telling. */
const tell = (told: Promise<unknown>): void => void told.catch(() => {});
