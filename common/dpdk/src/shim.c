/* Gives Rust DPDK's inline functions, and hides the layout of its structures.
 * shim.rs declares the same names. A negative result is an errno. */

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <rte_dev.h>
#include <rte_devargs.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_flow.h>
#include <rte_log.h>
#include <rte_mbuf.h>

enum { BURST_LEN = 32, RING_LEN = 1024 };

struct splinter_facts {
    const char *driver;
    const char *arguments;
    uint16_t queues_max;
    uint16_t mtu_max;
    bool fills_checksums;
};

struct splinter_buffer {
    struct rte_mbuf *mbuf;
    uint8_t *bytes;
    uint16_t len;
    /* Received: the device has checked the UDP checksum. Sent: it must fill in both. */
    bool is_offloaded;
};

static const uint64_t TX_CHECKSUMS = RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM;

int splinter_eal_start(int count, char **arguments)
{
    /* EAL prints its usage with printf. Rust's standard output does not go through this FILE. */
    FILE *output = stdout;
    stdout = stderr;
    rte_openlog_stream(stderr);
    int result = rte_eal_init(count, arguments) < 0 ? -(rte_errno ? rte_errno : EINVAL) : 0;
    stdout = output;
    return result;
}

int splinter_describe(uint16_t device, struct splinter_facts *facts)
{
    struct rte_eth_dev_info info;
    int result = rte_eth_dev_is_valid_port(device) ? rte_eth_dev_info_get(device, &info) : -ENODEV;
    if (result < 0)
        return result;
    const struct rte_devargs *given = rte_dev_devargs(info.device);
    facts->driver = info.driver_name;
    facts->arguments = given && given->args ? given->args : "";
    facts->queues_max = RTE_MIN(info.max_rx_queues, info.max_tx_queues);
    facts->mtu_max = RTE_MIN(info.max_mtu, info.max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN);
    facts->fills_checksums = (info.tx_offload_capa & TX_CHECKSUMS) == TX_CHECKSUMS;
    return 0;
}

int splinter_pool_create(uint16_t device, uint32_t count, uint32_t cache_len, uint16_t room,
                         struct rte_mempool **pool)
{
    char name[RTE_MEMPOOL_NAMESIZE];
    snprintf(name, sizeof name, "splinter%d", device);
    *pool = rte_pktmbuf_pool_create(name, count, cache_len, 0, RTE_PKTMBUF_HEADROOM + room,
                                    rte_eth_dev_socket_id(device));
    return *pool ? 0 : -rte_errno;
}

/* Leaves the kernel every frame that no rule asks for. It must come before the configuration. */
int splinter_isolate(uint16_t device)
{
    struct rte_flow_error error;
    return rte_flow_isolate(device, 1, &error);
}

int splinter_configure(uint16_t device, uint16_t queues, uint16_t mtu)
{
    struct rte_eth_dev_info info;
    int result = rte_eth_dev_info_get(device, &info);
    if (result < 0)
        return result;

    struct rte_eth_conf settings;
    memset(&settings, 0, sizeof settings);
    settings.rxmode.mtu = mtu;
    settings.rxmode.offloads =
        info.rx_offload_capa & (RTE_ETH_RX_OFFLOAD_IPV4_CKSUM | RTE_ETH_RX_OFFLOAD_UDP_CKSUM);
    settings.txmode.offloads = info.tx_offload_capa & TX_CHECKSUMS;
    return rte_eth_dev_configure(device, queues, queues, &settings);
}

int splinter_set_up_queues(uint16_t device, uint16_t queues, struct rte_mempool *pool)
{
    uint16_t rx_len = RING_LEN, tx_len = RING_LEN;
    int result = rte_eth_dev_adjust_nb_rx_tx_desc(device, &rx_len, &tx_len);
    unsigned node = (unsigned)rte_eth_dev_socket_id(device);
    for (uint16_t queue = 0; queue < queues && result >= 0; queue++) {
        result = rte_eth_rx_queue_setup(device, queue, rx_len, node, NULL, pool);
        if (result >= 0)
            result = rte_eth_tx_queue_setup(device, queue, tx_len, node, NULL);
    }
    return result;
}

bool splinter_link_is_up(uint16_t device)
{
    struct rte_eth_link link;
    return rte_eth_link_get_nowait(device, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
}

/* An `ip` of 0 stands for any. Returns NULL if the device cannot do it. */
struct rte_flow *splinter_steer(uint16_t device, uint32_t ip, uint16_t udp_port, uint16_t queue)
{
    const struct rte_flow_attr attributes = {.ingress = 1};
    const struct rte_flow_item_ipv4 host = {.hdr.dst_addr = rte_cpu_to_be_32(ip)};
    const struct rte_flow_item_ipv4 host_mask = {.hdr.dst_addr = UINT32_MAX};
    const struct rte_flow_item_udp wanted = {.hdr.dst_port = rte_cpu_to_be_16(udp_port)};
    const struct rte_flow_item_udp mask = {.hdr.dst_port = UINT16_MAX};
    const struct rte_flow_item pattern[] = {
        {.type = RTE_FLOW_ITEM_TYPE_ETH},
        {.type = RTE_FLOW_ITEM_TYPE_IPV4, .spec = ip ? &host : NULL, .mask = ip ? &host_mask : NULL},
        {.type = RTE_FLOW_ITEM_TYPE_UDP, .spec = &wanted, .mask = &mask},
        {.type = RTE_FLOW_ITEM_TYPE_END},
    };
    const struct rte_flow_action_queue target = {.index = queue};
    const struct rte_flow_action actions[] = {
        {.type = RTE_FLOW_ACTION_TYPE_QUEUE, .conf = &target},
        {.type = RTE_FLOW_ACTION_TYPE_END},
    };
    struct rte_flow_error error;
    return rte_flow_create(device, &attributes, pattern, actions, &error);
}

void splinter_unsteer(uint16_t device, struct rte_flow *flow)
{
    struct rte_flow_error error;
    rte_flow_destroy(device, flow, &error);
}

/* Fills up to BURST_LEN buffers from the first of `polls` polls that finds any. Returns how many. */
uint16_t splinter_receive(uint16_t device, uint16_t queue, struct splinter_buffer *buffers,
                          uint32_t polls)
{
    struct rte_mbuf *mbufs[BURST_LEN];
    uint16_t count = 0;
    for (uint32_t poll = 0; poll < polls && count == 0; poll++)
        count = rte_eth_rx_burst(device, queue, mbufs, BURST_LEN);
    for (uint16_t index = 0; index < count; index++) {
        struct rte_mbuf *mbuf = mbufs[index];
        uint64_t verdict = mbuf->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK;
        bool is_whole = rte_pktmbuf_linearize(mbuf) == 0;
        buffers[index] = (struct splinter_buffer){
            .mbuf = mbuf,
            .bytes = rte_pktmbuf_mtod(mbuf, uint8_t *),
            .len = is_whole ? mbuf->data_len : 0,
            .is_offloaded =
                verdict == RTE_MBUF_F_RX_L4_CKSUM_GOOD || verdict == RTE_MBUF_F_RX_L4_CKSUM_NONE,
        };
    }
    return count;
}

bool splinter_allocate(struct rte_mempool *pool, uint16_t len, struct splinter_buffer *buffer)
{
    struct rte_mbuf *mbuf = rte_pktmbuf_alloc(pool);
    uint8_t *bytes = mbuf ? (uint8_t *)rte_pktmbuf_append(mbuf, len) : NULL;
    if (!bytes) {
        rte_pktmbuf_free(mbuf);
        return false;
    }
    *buffer = (struct splinter_buffer){.mbuf = mbuf, .bytes = bytes, .len = len};
    return true;
}

void splinter_free(struct rte_mbuf *mbuf)
{
    rte_pktmbuf_free(mbuf);
}

/* Takes up to BURST_LEN buffers, and frees those that find no room. */
void splinter_send(uint16_t device, uint16_t queue, const struct splinter_buffer *buffers,
                   uint16_t count)
{
    struct rte_mbuf *mbufs[BURST_LEN];
    for (uint16_t index = 0; index < count; index++) {
        struct rte_mbuf *mbuf = mbufs[index] = buffers[index].mbuf;
        if (buffers[index].is_offloaded) {
            mbuf->l2_len = sizeof(struct rte_ether_hdr);
            mbuf->l3_len = sizeof(struct rte_ipv4_hdr);
            mbuf->ol_flags |= RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_UDP_CKSUM;
        }
    }
    for (uint16_t sent = rte_eth_tx_burst(device, queue, mbufs, count); sent < count; sent++)
        rte_pktmbuf_free(mbufs[sent]);
}
