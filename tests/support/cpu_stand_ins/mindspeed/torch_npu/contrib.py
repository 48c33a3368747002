transfer_to_npu = None
