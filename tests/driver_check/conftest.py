from tests.driver.conftest import driver, start_driver

__all__ = ["driver", "start_driver"]
