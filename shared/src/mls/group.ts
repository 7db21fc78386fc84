/** The two ends of a conversation's group (specs/mls.md §3, §4). Every default of ts-mls is replaced here. */
import { randomBytes } from 'node:crypto';
import type { ClientConfig } from 'ts-mls/clientConfig.js';
import { type ClientState, createGroup, joinGroup } from 'ts-mls/clientState.js';
import { createCommit } from 'ts-mls/createCommit.js';
import { createApplicationMessage } from 'ts-mls/createMessage.js';
import type { CiphersuiteImpl } from 'ts-mls/crypto/ciphersuite.js';
import { decodeKeyPackage, encodeKeyPackage, generateKeyPackageWithKey, makeKeyPackageRef } from 'ts-mls/keyPackage.js';
import { defaultKeyPackageEqualityConfig } from 'ts-mls/keyPackageEqualityConfig.js';
import { mlsExporter } from 'ts-mls/keySchedule.js';
import { decodeLeafNode, encodeLeafNode } from 'ts-mls/leafNode.js';
import type { Lifetime } from 'ts-mls/lifetime.js';
import { processPrivateMessage } from 'ts-mls/processMessages.js';
import { emptyPskIndex } from 'ts-mls/pskIndex.js';
import { allSecretTreeValues } from 'ts-mls/secretTree.js';
import { decodeWelcome, encodeWelcome } from 'ts-mls/welcome.js';
import { base64url, concat } from '../bytes/index.ts';
import type { Operation } from '../call/index.ts';
import { GROUP_LIMITS } from '../endpoint/index.ts';
import { TacetError } from '../errors/index.ts';
import { oneAtATime } from '../steps/index.ts';
import { REPLY_KEY_BYTES, ReplyOpener, ReplySealer } from './records.ts';
import { authenticatedData, type EndpointSigner, GROUP_ID_BYTES, type MlsRequest, writeSealed } from './sealed.ts';
import { newSigner, type Signer, SUITE, suiteFor } from './suite.ts';

const EMPTY = new Uint8Array(0);
const SECRET_BYTES = 32;
/** As many calls as a link keeps open, any of which may overtake the rest. */
const REORDERED = 256;
/** The same for every client, since a lifetime taken from its clock would tell clients apart. */
const FOREVER: Lifetime = { notBefore: 0n, notAfter: 2n ** 63n - 1n };

type Generated = Awaited<ReturnType<typeof generateKeyPackageWithKey>>;

function erase(...secrets: Uint8Array[]): void {
  for (const secret of secrets) secret.fill(0);
}

function configOf(trusts: (key: string) => boolean, paddingLength = 0): ClientConfig {
  return {
    authService: {
      validateCredential: async ({ credentialType }, key) => credentialType === 'basic' && trusts(base64url(key)),
    },
    keyRetentionConfig: {
      retainKeysForGenerations: REORDERED,
      retainKeysForEpochs: 1,
      maximumForwardRatchetSteps: REORDERED,
    },
    lifetimeConfig: { maximumTotalLifetime: FOREVER.notAfter, validateLifetimeOnReceive: true },
    keyPackageEqualityConfig: defaultKeyPackageEqualityConfig,
    paddingConfig: { kind: 'alwaysPad', paddingLength },
  };
}

/** Its capabilities have no GREASE and a client's credential no name, so nothing but its keys differs from another's. */
function generate(
  signer: Signer,
  suite: CiphersuiteImpl,
  lifetime: Lifetime,
  identity: Uint8Array = EMPTY,
): Promise<Generated> {
  return generateKeyPackageWithKey(
    { credentialType: 'basic', identity },
    { versions: ['mls10'], ciphersuites: [SUITE], extensions: [], proposals: [], credentials: ['basic'] },
    lifetime,
    [],
    { signKey: EMPTY, publicKey: Buffer.from(signer.publicKey, 'base64url') },
    suite,
  );
}

/** Holds the only copy of a member's state. Steps take turns, since two from one state would use one key twice. */
class Member {
  protected state: ClientState;
  protected readonly suite: CiphersuiteImpl;
  readonly #inTurn = oneAtATime();
  #erased = false;

  protected constructor(state: ClientState, suite: CiphersuiteImpl) {
    // The group stays in this epoch, so all that serves only to leave it can go.
    const { senderDataSecret, exporterSecret, ...unneeded } = state.keySchedule;
    erase(...Object.values(unneeded), ...Object.values(state.privatePath.privateKeys));
    this.state = { ...state, historicalReceiverData: new Map() };
    this.suite = suite;
  }

  /** Replies that have begun go on, under keys of their own. */
  erase(): void {
    this.inTurn(async () => {
      this.#erased = true;
      erase(...Object.values(this.state.keySchedule), ...allSecretTreeValues(this.state.secretTree));
    }).catch(() => {});
  }

  protected inTurn<T>(step: () => Promise<T>): Promise<T> {
    return this.#inTurn(() => {
      if (this.#erased) throw new TacetError('MISUSE', 'The group has been erased.');
      return step();
    });
  }

  /** It takes the request's own secret too, so the group's exporter secret alone opens no earlier reply. */
  protected replyKey(secret: Uint8Array): Promise<Uint8Array> {
    return mlsExporter(this.state.keySchedule.exporterSecret, 'tacet reply', secret, REPLY_KEY_BYTES, this.suite);
  }
}

export interface SentRequest {
  readonly id: Uint8Array;
  readonly bytes: Uint8Array;
  readonly reply: ReplyOpener;
}

export class ClientGroup extends Member {
  /** Whose refusals count: the store of the endpoint that made the key package, since no other can run a request. */
  readonly endpoint: Omit<EndpointSigner, 'sign'>;
  #join: Uint8Array;

  /** Makes a group with a new identity. Throws `WRONG_ENDPOINT_KEY` unless `endpointKey` signed the key package, for now. */
  static async create(encodedPackage: Uint8Array, endpointKey: string): Promise<ClientGroup> {
    const signer = newSigner();
    const suite = suiteFor(signer);
    const { publicPackage, privatePackage } = await generate(signer, suite, FOREVER);
    erase(privatePackage.initPrivateKey);
    const config = configOf((key) => key === endpointKey);
    const alone = await createGroup(randomBytes(GROUP_ID_BYTES), publicPackage, privatePackage, [], suite, config);
    try {
      const [keyPackage] = decodeKeyPackage(encodedPackage, 0) ?? [];
      if (keyPackage?.leafNode.credential.credentialType !== 'basic') throw new Error('It is not a key package.');
      const endpoint = { publicKey: endpointKey, storeId: keyPackage.leafNode.credential.identity };
      const extraProposals = [{ proposalType: 'add', add: { keyPackage } } as const];
      const { newState, welcome, consumed } = await createCommit(
        { state: alone, cipherSuite: suite },
        { extraProposals },
      );
      if (!welcome) throw new Error('It gave no Welcome.');
      erase(...consumed);
      // The endpoint has its own leaf, so the tree costs one leaf and not two.
      const join = concat([encodeWelcome(welcome), encodeLeafNode(publicPackage.leafNode)]);
      return new ClientGroup(newState, suite, join, endpoint);
    } catch (cause) {
      throw new TacetError(
        'WRONG_ENDPOINT_KEY',
        "The key package is not a current one from the endpoint in the address, so nothing was sent. Check the address with the agent's owner, and this machine's clock.",
        { cause },
      );
    }
  }

  private constructor(state: ClientState, suite: CiphersuiteImpl, join: Uint8Array, endpoint: ClientGroup['endpoint']) {
    super(state, suite);
    this.endpoint = endpoint;
    this.#join = join;
  }

  /** Until this is called every request carries the Welcome, since any of them may be the first to arrive. */
  joined(): void {
    this.#join = EMPTY;
  }

  seal(operation: Operation, request: Uint8Array, now: number): Promise<SentRequest> {
    return this.inTurn(async () => {
      const secret = randomBytes(SECRET_BYTES);
      const content = concat([secret, request]);
      const { newState, privateMessage, consumed } = await createApplicationMessage(
        { ...this.state, clientConfig: configOf(() => false, paddingFor(content.length)) },
        content,
        this.suite,
        authenticatedData(operation, Math.floor(now / 60_000)),
      );
      this.state = newState;
      const reply = new ReplyOpener(await this.replyKey(secret));
      erase(...consumed, secret, content);
      return { ...writeSealed(this.#join, privateMessage), reply };
    });
  }
}

/** Up to a whole step, which grows with the request from 32 bytes to 4 KiB. A short one then still fits one cell. */
function paddingFor(length: number): number {
  const step = Math.min(4096, Math.max(32, 2 ** Math.floor(Math.log2(length)) / 16));
  return (step - (length % step)) % step;
}

/** One of the endpoint's key packages, with its private keys. */
export class KeyPackage {
  readonly #generated: Generated;
  readonly #signer: Signer;
  #used = false;

  /** `until` is when its holder will erase it, in Unix milliseconds. */
  static async create(endpoint: EndpointSigner, now: number, until: number): Promise<KeyPackage> {
    const seconds = (ms: number): bigint => BigInt(Math.floor(ms / 1000));
    const lifetime = { notBefore: seconds(now - GROUP_LIMITS.skewMs), notAfter: seconds(until + GROUP_LIMITS.skewMs) };
    return new KeyPackage(await generate(endpoint, suiteFor(endpoint), lifetime, endpoint.storeId), endpoint);
  }

  /** The `ref` of the key package that a request's Welcome is for, if it has one. */
  static wantedBy({ join }: MlsRequest): string | undefined {
    try {
      const ref = decodeWelcome(join, 0)?.[0].secrets[0]?.newMember;
      return ref && base64url(ref);
    } catch {
      return undefined;
    }
  }

  private constructor(generated: Generated, signer: Signer) {
    this.#generated = generated;
    this.#signer = signer;
  }

  get encoded(): Uint8Array {
    return encodeKeyPackage(this.#generated.publicPackage);
  }

  async ref(): Promise<string> {
    return base64url(await makeKeyPackageRef(this.#generated.publicPackage, suiteFor(this.#signer).hash));
  }

  /** Works once. The private keys are erased whether or not the Welcome was good. */
  async join(request: MlsRequest): Promise<EndpointGroup> {
    if (this.#used) throw new TacetError('MISUSE', 'The key package has been used.');
    this.#used = true;
    try {
      return await EndpointGroup.join(request, this.#generated, suiteFor(this.#signer));
    } finally {
      this.erase();
    }
  }

  erase(): void {
    this.#used = true;
    erase(this.#generated.privatePackage.initPrivateKey, this.#generated.privatePackage.hpkePrivateKey);
  }
}

export interface OpenedMlsRequest {
  readonly request: Uint8Array;
  readonly reply: ReplySealer;
}

export class EndpointGroup extends Member {
  static async join(request: MlsRequest, own: Generated, suite: CiphersuiteImpl): Promise<EndpointGroup> {
    // A copy, or the state's views of it would keep the whole request in memory.
    const join = new Uint8Array(request.join);
    const [welcome, at = 0] = decodeWelcome(join, 0) ?? [];
    const [leaf] = decodeLeafNode(join, at) ?? [];
    if (!welcome || !leaf) throw new TacetError('MALFORMED', 'The request has no Welcome.');
    const { publicPackage, privatePackage } = own;
    const tree: ClientState['ratchetTree'] = [
      { nodeType: 'leaf', leaf },
      undefined,
      { nodeType: 'leaf', leaf: publicPackage.leafNode },
    ];
    // A client is anonymous, so any key will do for it. Its claims and its chain say what it may do.
    const config = configOf(() => true);
    const state = await joinGroup(
      welcome,
      publicPackage,
      privatePackage,
      emptyPskIndex,
      suite,
      tree,
      undefined,
      config,
    );
    const { epoch, groupId } = state.groupContext;
    if (state.ratchetTree !== tree || epoch !== 1n || base64url(groupId) !== request.groupId) {
      throw new TacetError('MALFORMED', "The Welcome is not to this request's group of two.");
    }
    return new EndpointGroup(state, suite);
  }

  /** Rejects, and changes nothing, unless the message is the client's and has not been opened before. */
  open({ message }: MlsRequest): Promise<OpenedMlsRequest> {
    return this.inTurn(async () => {
      const opened = await processPrivateMessage(this.state, message, emptyPskIndex, this.suite);
      if (opened.kind !== 'applicationMessage') throw new TacetError('MALFORMED', 'The message is not a request.');
      this.state = opened.newState;
      const secret = opened.message.subarray(0, SECRET_BYTES);
      const reply = new ReplySealer(await this.replyKey(secret));
      erase(...opened.consumed, secret);
      return { request: opened.message.subarray(SECRET_BYTES), reply };
    });
  }
}
