import { GROUP_LIMITS, uploadMs } from '@tacet/shared/endpoint';
import {
  type EndpointGroup,
  type EndpointSigner,
  KeyPackage,
  type MlsRequest,
  type OpenedMlsRequest,
} from '@tacet/shared/mls';

/** The limit on waiting key packages, and on groups. Past it the oldest goes, and its client makes a new one. */
const MOST = 10_000;
const SWEEP_MS = 10_000;

interface HeldSecret<T> {
  readonly value: T;
  until: number;
}

/** Secrets by name, least recently used first. Each is erased as it leaves. */
class Expiring<T> {
  readonly #held = new Map<string, HeldSecret<T>>();
  readonly #erase: (value: T) => void;
  readonly #most: number;

  constructor(erase: (value: T) => void, most: number) {
    this.#erase = erase;
    this.#most = most;
  }

  get size(): number {
    return this.#held.size;
  }

  get(name: string, now: number): T | undefined {
    const held = this.#held.get(name);
    return held && now < held.until ? held.value : undefined;
  }

  /** Hands a value over without erasing it. */
  take(name: string, now: number): T | undefined {
    const value = this.get(name, now);
    if (value) this.#held.delete(name);
    return value;
  }

  put(name: string, value: T, until: number): void {
    if (this.#held.get(name)?.value === value) this.#held.delete(name);
    else this.drop(name);
    this.#held.set(name, { value, until });
    if (this.#held.size > this.#most) this.drop(this.#held.keys().next().value as string);
  }

  drop(name: string): void {
    const held = this.#held.get(name);
    this.#held.delete(name);
    if (held) this.#erase(held.value);
  }

  sweep(now: number): void {
    for (const [name, { until }] of this.#held) if (now >= until) this.drop(name);
  }
}

interface Joined {
  /** Nothing if its Welcome was bad. */
  readonly group: Promise<EndpointGroup | undefined>;
  readonly endsAt: number;
}

/** The endpoint's key packages and groups. They are never stored, so no restart or backup can bring back a used key. */
export class Groups {
  readonly #signer: EndpointSigner;
  readonly #packages: Expiring<KeyPackage>;
  readonly #groups: Expiring<Joined>;
  readonly #sweeper = setInterval(() => this.sweep(Date.now()), SWEEP_MS).unref();

  constructor(signer: EndpointSigner, most = MOST) {
    this.#signer = signer;
    this.#packages = new Expiring((keyPackage) => keyPackage.erase(), most);
    this.#groups = new Expiring(({ group }) => void group.then((joined) => joined?.erase()), most);
  }

  get counts(): { keyPackages: number; groups: number } {
    return { keyPackages: this.#packages.size, groups: this.#groups.size };
  }

  /** A key package for one conversation, which waits for a first request of about `bytes`. */
  async offer(bytes: number, now: number): Promise<Uint8Array> {
    const until = now + GROUP_LIMITS.keyPackageMs + uploadMs(bytes);
    const keyPackage = await KeyPackage.create(this.#signer, now, until);
    this.#packages.put(await keyPackage.ref(), keyPackage, until);
    return keyPackage.encoded;
  }

  /** Nothing for a request that is forged, damaged, opened before, or of a group that is gone. */
  async open(request: MlsRequest, now: number): Promise<OpenedMlsRequest | undefined> {
    const { groupId } = request;
    const joined = this.#groups.get(groupId, now) ?? this.#join(request, now);
    const opened = await (await joined?.group)?.open(request).catch(() => undefined);
    if (joined && opened && this.#groups.get(groupId, now) === joined) this.#keep(groupId, joined, now);
    return opened;
  }

  sweep(now: number): void {
    this.#packages.sweep(now);
    this.#groups.sweep(now);
  }

  close(): void {
    clearInterval(this.#sweeper);
    this.sweep(Number.POSITIVE_INFINITY);
  }

  /** The group is listed at once, so that the other requests that carry its Welcome wait for this one. */
  #join(request: MlsRequest, now: number): Joined | undefined {
    const keyPackage = this.#packages.take(KeyPackage.wantedBy(request) ?? '', now);
    if (!keyPackage) return undefined;
    const joined = { group: keyPackage.join(request).catch(() => undefined), endsAt: now + GROUP_LIMITS.ageMs };
    this.#keep(request.groupId, joined, now);
    return joined;
  }

  #keep(groupId: string, joined: Joined, now: number): void {
    this.#groups.put(groupId, joined, Math.min(joined.endsAt, now + GROUP_LIMITS.idleMs));
  }
}
